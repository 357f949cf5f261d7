/* Prints the parts of a diagnosis: its hit, its groups one above the other, and its losses. */
#ifndef CAIRN_TOOLS_CAIRNCTL_COVERAGE_H
#define CAIRN_TOOLS_CAIRNCTL_COVERAGE_H

#include <jansson.h>

void coverage_draw(const json_t *explanation);

/* These two also take one of the lookups of `misses`. The first leaves its line open. */
void diagnosis_print_hit(const json_t *report);
void diagnosis_print_losses(const json_t *report);

#endif

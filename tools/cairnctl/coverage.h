/* Draws an explanation's groups, one above the other. */
#ifndef CAIRN_TOOLS_CAIRNCTL_COVERAGE_H
#define CAIRN_TOOLS_CAIRNCTL_COVERAGE_H

#include <jansson.h>

void coverage_draw(const json_t *explanation);

#endif

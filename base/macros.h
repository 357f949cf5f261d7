/* Small helpers that C lacks. */
#ifndef CAIRN_BASE_MACROS_H
#define CAIRN_BASE_MACROS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index)                                                                  \
    __attribute__((format(printf, (format_index), (format_index) + 1)))

/* Defines a function that a build without some library never calls. */
#define UNREACHABLE(declaration)                                                                   \
    declaration                                                                                    \
    {                                                                                              \
        abort();                                                                                   \
    }

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

/* For tsearch(), over structs that start with a uint64_t id. */
static inline int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static inline uint64_t round_up(uint64_t value, uint64_t step)
{
    return (value + step - 1) / step * step;
}

#endif

/* The greatest common divisor. */
#ifndef CAIRN_BASE_GCD_H
#define CAIRN_BASE_GCD_H

#include <stdint.h>

static inline uint64_t gcd(uint64_t a, uint64_t b)
{
    while (b != 0) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

#endif

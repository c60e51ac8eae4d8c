/* Counter-based random numbers: a value is a function of a key and a position, so it is the same on whichever
 * rank, tile or recomputation asks for it. */
#ifndef SW_BASE_RANDOM_H
#define SW_BASE_RANDOM_H

#include <stdint.h>

/* The key whose stream is that of `key` from `position` on. */
static inline uint64_t sw_random_from(uint64_t key, uint64_t position)
{
    return key + position * UINT64_C(0x9e3779b97f4a7c15);
}

/* 64 random bits, good as a key in turn: the SplitMix64 stream that starts at `key`, at `position`. */
static inline uint64_t sw_random(uint64_t key, uint64_t position)
{
    uint64_t z = sw_random_from(key, position + 1);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* Uniform in [0, 1). */
static inline double sw_random_unit(uint64_t key, uint64_t position)
{
    return (double)(sw_random(key, position) >> 11) * 0x1p-53;
}

/* A key made of another and a name. */
static inline uint64_t sw_random_named(uint64_t key, const char *name)
{
    for (; *name; name++)
        key = sw_random(key, (unsigned char)*name);
    return key;
}

#endif

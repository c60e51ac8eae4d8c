#include "formats/dataset/shuffle.h"

#include "base/random.h"

/* A Feistel network on few bits reaches its permutations unevenly, hence the floor and the many rounds. */
enum { ROUNDS = 8, MIN_HALF_BITS = 3 };

/* A permutation of the numbers of 2 * half_bits bits. */
static uint64_t feistel(uint64_t key, int half_bits, uint64_t x)
{
    uint64_t mask = (UINT64_C(1) << half_bits) - 1, left = x >> half_bits, right = x & mask;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t mixed = left ^ (sw_random(sw_random(key, round), right) & mask);
        left = right;
        right = mixed;
    }
    return left << half_bits | right;
}

int64_t sw_shuffled(uint64_t key, int64_t n, int64_t index)
{
    int half_bits = MIN_HALF_BITS;
    while (half_bits < 32 && UINT64_C(1) << 2 * half_bits < (uint64_t)n)
        half_bits++;
    /* Following the cycle until it re-enters [0, n) keeps the map one to one. */
    uint64_t x = (uint64_t)index;
    do
        x = feistel(key, half_bits, x);
    while (x >= (uint64_t)n);
    return (int64_t)x;
}

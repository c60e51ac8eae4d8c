#include "tests/kernels/buffers.h"

#include "base/list.h"
#include "base/random.h"

#include <math.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>

/* All ones is a NaN of either type, so a stray read spoils the result. A stray write would most likely be
 * that NaN again, so the guards hold another. */
enum { GUARD_BYTES = 256, POISON = 0xff, GUARD_WORD = 0x7fc1 };

typedef struct allocation {
    uint16_t *words;
    size_t begin, end, total; /* in words: where the array lies, and the length with both guards */
} allocation;

static SW_LIST(allocation) allocations;

static void *allocate(int64_t bytes, int64_t misalignment)
{
    allocation a = {.begin = (size_t)(GUARD_BYTES + misalignment) / 2};
    a.end = a.begin + (size_t)bytes / 2;
    a.total = (size_t)sw_round_up((int64_t)a.end * 2 + GUARD_BYTES, 64) / 2;
    a.words = aligned_alloc(64, a.total * 2);
    if (!a.words || !SW_PUSH(allocations, a))
        abort();
    for (size_t i = 0; i < a.total; i++)
        a.words[i] = GUARD_WORD;
    memset(a.words + a.begin, POISON, (size_t)bytes);
    ASAN_POISON_MEMORY_REGION(a.words, a.begin * 2);
    ASAN_POISON_MEMORY_REGION(a.words + a.end, (a.total - a.end) * 2);
    return a.words + a.begin;
}

sw_array poisoned_array(sw_dtype dtype, int64_t n)
{
    int64_t bytes = sw_dtype_bytes(dtype);
    return (sw_array){allocate(n * bytes, bytes * (1 + (int64_t)allocations.n % 7)), dtype};
}

sw_array random_array(sw_dtype dtype, int64_t n, uint64_t seed, float spread)
{
    sw_array array = poisoned_array(dtype, n);
    for (int64_t i = 0; i < n; i++)
        sw_array_set(array, i, spread * (float)(2 * sw_random_unit(seed, (uint64_t)i) - 1));
    return array;
}

void *scratch_array(int64_t bytes)
{
    return allocate(bytes, 0);
}

void release_arrays(const char *what)
{
    SW_EACH (a, allocations) {
        ASAN_UNPOISON_MEMORY_REGION(a->words, a->total * 2);
        bool intact = true;
        for (size_t i = 0; i < a->begin; i++)
            intact &= a->words[i] == GUARD_WORD;
        for (size_t i = a->end; i < a->total; i++)
            intact &= a->words[i] == GUARD_WORD;
        CHECK(intact, "%s wrote outside array %td", what, a - allocations.at);
        free(a->words);
    }
    allocations.n = 0;
}

bool same_bits(sw_array a, sw_array b, int64_t n)
{
    return a.dtype == b.dtype && memcmp(a.data, b.data, (size_t)(n * sw_dtype_bytes(a.dtype))) == 0;
}

int64_t first_difference(sw_array got, sw_array wanted, int64_t n, double tolerance)
{
    double rounding = got.dtype == SW_BF16 ? 0x1p-7 : 0;
    for (int64_t i = 0; i < n; i++) {
        double x = sw_array_get(got, i), y = sw_array_get(wanted, i);
        bool agree = isfinite(y) ? fabs(x - y) <= tolerance * (1 + fabs(y)) + rounding * fabs(y)
                                 : x == y || (isnan(x) && isnan(y));
        if (!agree)
            return i;
    }
    return -1;
}

const sw_cpu_kernels *const *kernel_sets(void)
{
    static const sw_cpu_kernels *sets[6];
    size_t n = 0;
    for (sw_isa isa = SW_ISA_PLAIN; isa <= SW_ISA_AMX; isa++)
        if (n == 0 || sw_cpu_kernels_up_to(isa) != sets[n - 1])
            sets[n++] = sw_cpu_kernels_up_to(isa);
#ifdef __x86_64__
    extern const sw_cpu_kernels sw_kernels_paired;
    if (n > 1)
        sets[n] = &sw_kernels_paired;
#endif
    return sets;
}

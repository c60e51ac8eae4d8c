/* AMX's eight registers, each a square of LANES rows of LANES words. The instructions are spelt out, as in
 * words.h, and take the registers' numbers as literals. */
#ifndef SW_CODELETS_CPU_VECTOR_AMX_H
#define SW_CODELETS_CPU_VECTOR_AMX_H

#include "codelets/cpu/vector/words.h"

enum { SQUARE = LANES * LANES };

/* Other code on the thread may shape the registers otherwise, so each use begins and ends with these. */
INLINE void amx_begin(void)
{
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

INLINE void amx_end(void)
{
    __asm__ volatile("tilerelease");
}

#define AMX_ZERO(r) __asm__ volatile("tilezero %%tmm" #r : :)

/* `stride` is in words. A streamed square is not kept in the first-level cache. */
#define AMX_MOVE(instruction, at, stride)                                                                    \
    __asm__ volatile("" instruction : : "r"(at), "r"((int64_t)(stride)) : "memory")
#define AMX_LOAD(r, from, stride) AMX_MOVE("tileloadd (%0,%1,4), %%tmm" #r, from, stride)
#define AMX_STREAM(r, from, stride) AMX_MOVE("tileloaddt1 (%0,%1,4), %%tmm" #r, from, stride)
#define AMX_STORE(r, to, stride) AMX_MOVE("tilestored %%tmm" #r ", (%0,%1,4)", to, stride)

/* c [m, n] += a [m, words] b [words, n], with two bf16 in a word and fp32 sums. */
#define AMX_ADD_PRODUCT(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

#endif

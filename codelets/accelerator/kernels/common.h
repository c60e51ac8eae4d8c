/* Arrays, loops, packs, sums, and dropout's masks. */

enum { F32, BF16, I32 };

typedef struct array {
    GLOBAL char *data;
    long dtype;
} array;

FUNCTION array array_of(GLOBAL char *data, long dtype)
{
    array made = {data, dtype};
    return made;
}

#define ARRAY(place) array_of(POINTER((place).address), (place).dtype)
#define FLOATS(place) ((GLOBAL float *)POINTER((place).address))
#define DOUBLES(place) ((GLOBAL double *)POINTER((place).address))
#define LONGS(place) ((GLOBAL long *)POINTER((place).address))
#define INTEGERS(place) ((GLOBAL int *)POINTER((place).address))

/* The statement that follows is compiled twice: for the types that its operands have in mixed precision,
 * which are then constants, and for any others. `usual` has a bit for each operand that is bf16 there. Within
 * it, OPERAND(i) is the array of an sw_arguments, and TYPED(place, i) that of any place. */
enum { ANY_TYPES = -1, ALL_BF16 = 0xff };
#ifdef HAS_ONE_COPY_FOR_ALL_TYPES
#define WITH_TYPES(usual, are_usual) for (int types = ANY_TYPES, once = 1; once; once = 0)
#else
#define WITH_TYPES(usual, are_usual)                                                                         \
    UNROLL for (int copy = 0, types = (usual); copy < 2; copy++, types = ANY_TYPES) if (copy == !(are_usual))
#endif
#define WITH_USUAL_TYPES(usual) WITH_TYPES (usual, ((a.in_bf16 ^ (usual)) & a.present) == 0)
#define TYPED(place, i)                                                                                      \
    array_of(POINTER((place).address), types == ANY_TYPES ? (place).dtype : types >> (i)&1)
#define OPERAND(i) TYPED(a.at[i], i)

/* Over all the work items of the launch, and over those of this group. */
#define EACH_ITEM(i, n) for (long i = GROUP * LANES + LANE; i < (n); i += GROUPS * LANES)
#define EACH_LANE(i, n) for (long i = LANE; i < (n); i += LANES)

FUNCTION float get(array x, long i)
{
    if (x.dtype == BF16)
        return FLOAT_OF((unsigned)((GLOBAL unsigned short *)x.data)[i] << 16);
    return ((GLOBAL float *)x.data)[i];
}

#ifndef BF16_PAIR
FUNCTION unsigned rounded_bits(float value)
{
    unsigned bits = BITS_OF(value);
    return (bits & 0x7fffffffU) > 0x7f800000U ? bits >> 16 | 0x40U
                                              : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}
#define BF16_PAIR(low, high) (rounded_bits(low) | rounded_bits(high) << 16)
#endif

FUNCTION unsigned short to_bf16(float value)
{
    return (unsigned short)BF16_PAIR(value, 0.0F);
}

FUNCTION void put(array y, long i, float value)
{
    if (y.dtype == BF16)
        ((GLOBAL unsigned short *)y.data)[i] = to_bf16(value);
    else
        ((GLOBAL float *)y.data)[i] = value;
}

/* Of any type. */
FUNCTION void move(array y, long i, array x, long j)
{
    if (y.dtype == I32)
        ((GLOBAL int *)y.data)[i] = ((GLOBAL int *)x.data)[j];
    else
        put(y, i, get(x, j));
}

FUNCTION long least_of(long x, long y)
{
    return x < y ? x : y;
}

/* Returns the number that a call's row has in the job's batch or, if it is packed, would have if padded. */
FUNCTION long number_of_row(GLOBAL long *numbers, long first_row, long positions, long row)
{
    return numbers ? numbers[row / positions] * positions + row % positions : first_row + row;
}

/* ---- Packs: neighbouring elements of either type, which move in accesses of 16 bytes ---- */

typedef struct pack {
    float at[SW_PACK];
} pack;

FUNCTION long in_packs(long total, long is_aligned, int size)
{
    return is_aligned ? total / size * size : 0;
}

/* Loops over `total` elements, of which each turn has the `n` from `i` on. That is `size` at a time while
 * they last, if they are aligned, and then one at a time. The compiler makes a copy of the body for each `n`.
 */
#define EACH_RUN(i, n, total, is_aligned, size, first, step)                                                 \
    UNROLL for (int n = (size); n > 0;                                                                       \
                n /= (size)) for (long i = (n > 1 ? 0 : in_packs(total, is_aligned, size)) + (first)*n;      \
                                  i < (n > 1 ? in_packs(total, is_aligned, size) : (total)); i += (step)*n)

/* Over the launch's a.n elements, and over a row that this group has to itself. */
#define EACH_PACK(i, count) EACH_PACK_IF (i, count, a.is_aligned)
#define EACH_PACK_IF(i, count, is_aligned)                                                                   \
    EACH_RUN (i, count, a.n, is_aligned, SW_PACK, GROUP * LANES + LANE, GROUPS * LANES)
#define EACH_PACK_OF_ROW(i, n, total, is_aligned) EACH_RUN (i, n, total, is_aligned, SW_PACK, LANE, LANES)
#define EACH_IN_PACK(k, n) UNROLL for (int k = 0; k < SW_PACK; k++) if (k < (n))

/* Returns the elements from `i` on, of an array that is there. */
FUNCTION array from_element(array x, long i)
{
    return array_of(x.data + (i << (x.dtype == BF16 ? 1 : 2)), x.dtype);
}

FUNCTION GLOBAL uint4 *words_at(array x, long i)
{
    return (GLOBAL uint4 *)from_element(x, i).data;
}

/* `n` is 1, SW_PACK, or for fp32 half of that. An absent array gives zeros. The type only decides whether
 * there is a second access, so that all of a kernel's loads can be in flight at once. */
FUNCTION pack load(array x, long i, int n)
{
    pack p = {{0}};
    if (n == 1) {
        p.at[0] = x.data ? get(x, i) : 0;
        return p;
    }
    uint4 low = {0, 0, 0, 0}, high = {0, 0, 0, 0};
    if (x.data)
        low = words_at(x, i)[0];
    if (x.data && x.dtype != BF16 && n == SW_PACK)
        high = words_at(x, i)[1];
    const unsigned words[SW_PACK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    EACH_IN_PACK (k, n)
        p.at[k] = FLOAT_OF(x.dtype != BF16 ? words[k]
                           : k % 2         ? words[k / 2] & 0xffff0000U
                                           : words[k / 2] << 16);
    return p;
}

/* Nothing is stored in an absent array. */
FUNCTION void store(array y, long i, int n, pack p)
{
    if (!y.data)
        return;
    if (n == 1) {
        put(y, i, p.at[0]);
    } else if (y.dtype != BF16) {
        uint4 low = {BITS_OF(p.at[0]), BITS_OF(p.at[1]), BITS_OF(p.at[2]), BITS_OF(p.at[3])};
        uint4 high = {BITS_OF(p.at[4]), BITS_OF(p.at[5]), BITS_OF(p.at[6]), BITS_OF(p.at[7])};
        words_at(y, i)[0] = low;
        if (n == SW_PACK)
            words_at(y, i)[1] = high;
    } else if (n == SW_PACK) {
        uint4 all = {BF16_PAIR(p.at[0], p.at[1]), BF16_PAIR(p.at[2], p.at[3]), BF16_PAIR(p.at[4], p.at[5]),
                     BF16_PAIR(p.at[6], p.at[7])};
        *words_at(y, i) = all;
    } else {
        uint2 four = {BF16_PAIR(p.at[0], p.at[1]), BF16_PAIR(p.at[2], p.at[3])};
        *(GLOBAL uint2 *)(y.data + 2 * i) = four;
    }
}

/* ---- Sums ---- */

/* A long sum in fp32 that keeps what rounding would lose, by Kahan's method. */
typedef struct long_sum {
    float value, excess;
} long_sum;

FUNCTION long_sum plus_term(long_sum sum, float term)
{
    term -= sum.excess;
    long_sum next = {sum.value + term, 0};
    next.excess = fabs(next.value) <= FLT_MAX ? (next.value - sum.value) - term : 0;
    return next;
}

FUNCTION float joined(float x, float y, int largest)
{
    return largest ? fmax(x, y) : x + y;
}

/* Returns the sum, or the largest, of the values of a group's `lanes`. Every lane must call it, and each gets
 * the result. `room` has LANES elements. */
FUNCTION float over_group(LOCAL float *room, int lanes, float value, int largest)
{
#ifdef WARP
    UNROLL
    for (int apart = WARP / 2; apart > 0; apart /= 2)
        value = joined(value, FROM_OTHER_LANE(value, apart), largest);
    if (LANE % WARP == 0)
        room[LANE / WARP] = value;
    BARRIER();
    value = room[LANE % (lanes / WARP)];
    UNROLL
    for (int apart = lanes / WARP / 2; apart > 0; apart /= 2)
        value = joined(value, FROM_OTHER_LANE(value, apart), largest);
#else
    room[LANE] = value;
    BARRIER();
    for (int apart = lanes / 2; apart > 0; apart /= 2) {
        if (LANE < apart)
            room[LANE] = joined(room[LANE], room[LANE + apart], largest);
        BARRIER();
    }
    value = room[0];
#endif
    BARRIER();
    return value;
}

FUNCTION float group_sum(LOCAL float *room, float value)
{
    return over_group(room, LANES, value, 0);
}

/* ---- Dropout ---- */

/* The numbers of base/random.h and the masks of codelets/cpu/dropout.h, bit for bit. */
FUNCTION unsigned long random_at(unsigned long key, long position)
{
    unsigned long z = key + (unsigned long)(position + 1) * 0x9e3779b97f4a7c15UL;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9UL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebUL;
    return z ^ z >> 31;
}

FUNCTION float dropout_factor(float rate, unsigned long stream, long position)
{
    unsigned x = (unsigned)position + (unsigned)stream;
    x = (x ^ x >> 16) * 0x7feb352dU;
    x ^= (unsigned)(stream >> 32);
    x = (x ^ x >> 15) * 0x846ca68bU;
    x = (x ^ x >> 16) * 0x9e3779b1U;
    return (int)(x >> 8) >= (int)(rate * 16777216.0F) ? 1 / (1 - rate) : 0;
}

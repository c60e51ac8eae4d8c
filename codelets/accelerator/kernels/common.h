/* Arrays, loops, sums over a group, and dropout's masks. */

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
#define INTEGERS(place) ((GLOBAL int *)POINTER((place).address))

/* Over all the work items of the launch, and over those of this group. */
#define EACH_ITEM(i, n) for (long i = GROUP * LANES + LANE; i < (n); i += GROUPS * LANES)
#define EACH_LANE(i, n) for (long i = LANE; i < (n); i += LANES)

FUNCTION float get(array x, long i)
{
    if (x.dtype == BF16)
        return FLOAT_OF((unsigned)((GLOBAL unsigned short *)x.data)[i] << 16);
    return ((GLOBAL float *)x.data)[i];
}

FUNCTION unsigned short to_bf16(float value)
{
    unsigned bits = BITS_OF(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (unsigned short)(bits >> 16 | 0x40U);
    return (unsigned short)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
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

/* Every lane must call these, and each gets the result. `room` has LANES elements. */
FUNCTION double over_group(LOCAL double *room, double value, int largest)
{
    room[LANE] = value;
    BARRIER();
    for (int apart = LANES / 2; apart > 0; apart /= 2) {
        if (LANE < apart)
            room[LANE] = largest ? fmax(room[LANE], room[LANE + apart]) : room[LANE] + room[LANE + apart];
        BARRIER();
    }
    value = room[0];
    BARRIER();
    return value;
}

FUNCTION double group_sum(LOCAL double *room, double value)
{
    return over_group(room, value, 0);
}

FUNCTION float group_max(LOCAL double *room, float value)
{
    return (float)over_group(room, value, 1);
}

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

/* Initialisers. Each element is a function of the seed, the parameter's name and its own position. */
#include "tasks/graph/init.h"

#include "base/random.h"
#include "tasks/graph/graph.h"

#include <math.h>

sw_init sw_init_constant(double value)
{
    return (sw_init){SW_INIT_CONSTANT, .a = value};
}

sw_init sw_init_normal(double mean, double deviation)
{
    return (sw_init){SW_INIT_NORMAL, .a = mean, .b = deviation};
}

sw_init sw_init_uniform(double low, double high)
{
    return (sw_init){SW_INIT_UNIFORM, .a = low, .b = high};
}

sw_init sw_init_truncated_normal(double mean, double deviation, double low, double high)
{
    return (sw_init){SW_INIT_TRUNCATED_NORMAL, mean, deviation, .low = low, .high = high};
}

sw_init sw_init_kaiming_normal(double gain, sw_fan fan)
{
    return (sw_init){SW_INIT_NORMAL, 0, gain, .fan = fan};
}

sw_init sw_init_kaiming_uniform(double gain, sw_fan fan)
{
    return (sw_init){SW_INIT_UNIFORM, -sqrt(3) * gain, sqrt(3) * gain, .fan = fan};
}

sw_init sw_init_xavier_normal(double gain)
{
    return sw_init_kaiming_normal(gain, SW_FAN_MEAN);
}

sw_init sw_init_xavier_uniform(double gain)
{
    return sw_init_kaiming_uniform(gain, SW_FAN_MEAN);
}

/* With its fan worked in. */
static sw_init init_of(const sw_value *parameter)
{
    sw_init init = parameter->init;
    if (init.fan == SW_NO_FAN)
        return init;
    const int64_t *dims = parameter->signature.shape.dims;
    double size = (double)sw_value_n_elements(parameter), in = size / (double)dims[0],
           out = size / (double)dims[1];
    double fans[] = {[SW_FAN_IN] = in, [SW_FAN_OUT] = out, [SW_FAN_MEAN] = (in + out) / 2};
    init.a /= sqrt(fans[init.fan]);
    init.b /= sqrt(fans[init.fan]);
    return init;
}

sw_status sw_init_check(const sw_value *parameter)
{
    const char *name = sw_value_name(parameter);
    sw_shape shape = parameter->signature.shape;
    if ((unsigned)parameter->init.kind > SW_INIT_UNIFORM || !isfinite(parameter->init.a) ||
        !isfinite(parameter->init.b))
        return sw_fail(SW_ERR_ARGUMENT, "the parameter '%s' has an initialiser that is unknown or not finite",
                       name);
    if ((unsigned)parameter->init.fan > SW_FAN_MEAN)
        return sw_fail(SW_ERR_ARGUMENT, "the parameter '%s' has the fan %d, which is not an sw_fan", name,
                       (int)parameter->init.fan);
    if (parameter->init.fan != SW_NO_FAN && shape.n_dims < 2)
        return sw_fail(
            SW_ERR_SHAPE,
            "the parameter '%s' is %s, but Xavier's and Kaiming's initialisers need two axes or more", name,
            sw_shape_show(shape).text);
    sw_init init = init_of(parameter);
    if (init.kind == SW_INIT_TRUNCATED_NORMAL &&
        !(init.b > 0 && (init.low - init.a) / init.b < (init.high - init.a) / init.b))
        return sw_fail(
            SW_ERR_ARGUMENT,
            "the parameter '%s' has a truncated normal of deviation %g in [%g, %g]; the deviation and "
            "the interval's length must be above 0",
            name, init.b, init.low, init.high);
    return SW_OK;
}

/* ---- Normal draws ----
 * A large model starts with billions of them. The series below vectorise, which the C library's functions do
 * not, and give the same bits with any library. */

typedef union word {
    float real;
    uint32_t bits;
} word;

/* For a normal x > 0: its exponent, and the series of 2 artanh for the factor near 1 that is left. */
static inline float logarithm(float x)
{
    uint32_t bits = (word){x}.bits, exponent = (bits - (word){(float)M_SQRT1_2}.bits) & 0xff800000U;
    float factor = (word){.bits = bits - exponent}.real, s = (factor - 1) / (factor + 1), square = s * s;
    float series = 2 + square * (2.0F / 3 + square * (2.0F / 5 + square * (2.0F / 7 + square * (2.0F / 9))));
    return (float)(int32_t)exponent * ((float)M_LN2 * 0x1p-23F) + s * series;
}

/* Of an angle in 2^-32 turns: Taylor's series about the nearest half turn. */
static inline float sine(uint32_t angle)
{
    uint32_t half_turn = (angle + 0x40000000U) & 0x80000000U;
    float x = (float)(int32_t)(angle - half_turn) * ((float)M_PI * 0x1p-31F), square = x * x;
    float series = 1.0F / 362880 - square * (1.0F / 39916800.0F);
    series = -1.0F / 6 + square * (1.0F / 120 + square * (-1.0F / 5040 + square * series));
    return (word){.bits = (word){x + x * square * series}.bits ^ half_turn}.real;
}

/* Box and Muller's transform gives elements 2k and 2k + 1 from one draw. */
static void draw_normal(uint64_t key, float mean, float deviation, int64_t first, int64_t count, float *out)
{
    enum { PAIRS = 64 };
    for (int64_t pair = first / 2; 2 * pair < first + count; pair += PAIRS) {
        float units[PAIRS], drawn[PAIRS][2];
        uint32_t angles[PAIRS];
        for (int i = 0; i < PAIRS; i++) {
            uint64_t bits = sw_random(key, (uint64_t)(pair + i));
            units[i] = (float)((int64_t)(bits >> 32) + 1) * 0x1p-32F;
            angles[i] = (uint32_t)bits;
        }
        for (int i = 0; i < PAIRS; i++) {
            float radius = deviation * sqrtf(-2 * logarithm(units[i]));
            drawn[i][0] = mean + radius * sine(angles[i] + 0x40000000U);
            drawn[i][1] = mean + radius * sine(angles[i]);
        }
        sw_range wanted =
            sw_overlap((sw_range){first, first + count}, (sw_range){2 * pair, 2 * (pair + PAIRS)});
        memcpy(out + (wanted.begin - first), (float *)drawn + (wanted.begin - 2 * pair),
               (size_t)sw_length(wanted) * sizeof *out);
    }
}

/* The standard normal within [low, high], where high >= |low|, by rejection. Where the interval holds much of
 * the mass, candidates are normal; elsewhere they fall off exponentially, at the density's slope at `low`.
 * Over a quarter are accepted in either case. */
static double draw_within(uint64_t key, double low, double high)
{
    double peak = fmax(low, 0);
    for (uint64_t draw = 0;; draw += 2) {
        double u = sw_random_unit(key, draw), v = sw_random_unit(key, draw + 1), z;
        if (low < 0.5 && high - low > 2.5) {
            z = sqrt(-2 * log1p(-u)) * cos(2 * M_PI * v);
            if (z >= low && z <= high)
                return z;
        } else {
            z = low + (peak > 0 ? -log1p(u * expm1(-peak * (high - low))) / peak : u * (high - low));
            if (v < exp(-(z - peak) * (z - peak) / 2))
                return z;
        }
    }
}

static double draw_truncated(uint64_t key, const sw_init *init)
{
    double low = (init->low - init->a) / init->b, high = (init->high - init->a) / init->b;
    double z = high >= -low ? draw_within(key, low, high) : -draw_within(key, -high, -low);
    return fmin(fmax(init->a + init->b * z, init->low), init->high);
}

sw_status sw_initial_values(void *seed, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    sw_init init = init_of(parameter);
    uint64_t key =
        sw_random_named(sw_random_named(*(const uint64_t *)seed, "init"), sw_value_name(parameter));
    if (init.kind == SW_INIT_NORMAL) {
        draw_normal(key, (float)init.a, (float)init.b, first, count, out);
        return SW_OK;
    }
    for (int64_t i = 0; i < count; i++) {
        uint64_t position = (uint64_t)(first + i);
        if (init.kind == SW_INIT_CONSTANT)
            out[i] = (float)init.a;
        else if (init.kind == SW_INIT_UNIFORM)
            out[i] = (float)(init.a + (init.b - init.a) * sw_random_unit(key, position));
        else
            out[i] = (float)draw_truncated(sw_random(key, position), &init);
    }
    return SW_OK;
}

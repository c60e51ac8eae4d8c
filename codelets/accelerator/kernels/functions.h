/* Functions of one and of two values, with their slopes. codelets/cpu/plain/ defines what they compute. */

typedef struct point {
    float value, slope, other_slope;
} point;

FUNCTION point point_of(float value, float slope, float other_slope)
{
    point made = {value, slope, other_slope};
    return made;
}

FUNCTION float sigmoid(float x)
{
    return FAST_INVERSE(1 + FAST_EXP(-x));
}

FUNCTION point gelu_at(long uses_tanh, float x)
{
    const float slope = 0.7978845608F, cubic = 0.044715F;
    if (!uses_tanh) {
        float below = 0.5F * erfc(-x * 0.7071067812F);
        return point_of(x * below, below + x * exp(-0.5F * x * x) * (0.5F * slope), 0);
    }
    float gate = sigmoid(2 * slope * (x + cubic * x * x * x));
    return point_of(x * gate, gate + x * (2 * gate * (1 - gate) * slope * (1 + 3 * cubic * x * x)), 0);
}

enum { AFFINE, EXP, LOG, SQRT, RELU, LEAKY_RELU, SIGMOID, TANH, SILU }; /* as sw_unary_kind */

FUNCTION point unary_at(long kind, float slope, float offset, float x)
{
    switch (kind) {
    case EXP:
        return point_of(exp(x), exp(x), 0);
    case LOG:
        return point_of(log(x), 1 / x, 0);
    case SQRT:
        return point_of(sqrt(x), 0.5F / sqrt(x), 0);
    case RELU:
        return x <= 0 ? point_of(0, 0, 0) : point_of(x, 1, 0);
    case LEAKY_RELU:
        return x <= 0 ? point_of(slope * x, slope, 0) : point_of(x, 1, 0);
    case SIGMOID:
        return point_of(sigmoid(x), sigmoid(x) * sigmoid(-x), 0);
    case TANH:
        return point_of(tanh(x), 4 * sigmoid(2 * x) * sigmoid(-2 * x), 0);
    case SILU:
        return point_of(x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x)), 0);
    default:
        return point_of(slope * x + offset, slope, 0);
    }
}

enum { PLUS, MINUS, TIMES, OVER, SWIGLU, SQUARED_ERROR, LOGISTIC_LOSS }; /* as sw_binary */

FUNCTION point binary_of(long kind, float x, float y)
{
    switch (kind) {
    case MINUS:
        return point_of(x - y, 1, -1);
    case TIMES:
        return point_of(x * y, y, x);
    case OVER:
        return point_of(x / y, 1 / y, -(x / y) / y);
    case SWIGLU: {
        point gate = unary_at(SILU, 0, 0, x);
        return point_of(gate.value * y, gate.slope * y, gate.value);
    }
    case SQUARED_ERROR:
        return point_of((x - y) * (x - y), 2 * (x - y), 2 * (y - x));
    case LOGISTIC_LOSS:
        return point_of(x * (x > 0 ? 1 - y : -y) + log1p(exp(-fabs(x))), sigmoid(x) - y, -x);
    default:
        return point_of(x + y, 1, 1);
    }
}

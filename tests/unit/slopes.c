#include "tests/unit/slopes.h"

#include "tests/harness.h"

#include <math.h>

static double loss_at(const slopes *s, size_t weight, float offset)
{
    float middle = s->weights[weight];
    s->weights[weight] = middle + offset;
    double loss = s->loss(s->user);
    s->weights[weight] = middle;
    return loss;
}

void check_slope(slopes *s, size_t weight, double gradient)
{
    double above = loss_at(s, weight, s->distance), below = loss_at(s, weight, -s->distance);
    double slope = (above - below) / (2 * s->distance);
    s->largest = fmax(s->largest, fabs(slope));
    CHECK(fabs(slope - gradient) < s->absolute + s->relative * fabs(slope),
          "%s: weight %zu has slope %g but gradient %g", s->name, weight, slope, gradient);
}

/* A stripe: the part of an array that tensor parallelism leaves to one rank. Of every `period` consecutive
 * elements it has those at the places `kept`, and numbers them from 0 without gaps. An array that is not
 * divided is one period, all kept. */
#ifndef SW_MESH_STRIPE_H
#define SW_MESH_STRIPE_H

#include "base/numbers.h"

typedef struct sw_stripe {
    int64_t period;
    sw_range kept;
} sw_stripe;

static inline sw_stripe sw_whole_stripe(int64_t n_elements)
{
    return (sw_stripe){sw_max(n_elements, 1), {0, sw_max(n_elements, 1)}};
}

/* The array's elements that the stripe has one after another from its own element `at` on, before `end`. */
static inline sw_range sw_stripe_run(sw_stripe stripe, int64_t at, int64_t end)
{
    int64_t width = sw_length(stripe.kept),
            first = at / width * stripe.period + stripe.kept.begin + at % width;
    return (sw_range){first, first + sw_min(end - at, width - at % width)};
}

/* How many of the array's elements before `element` the stripe has. */
static inline int64_t sw_stripe_count(sw_stripe stripe, int64_t element)
{
    return element / stripe.period * sw_length(stripe.kept) +
           sw_length(sw_overlap(stripe.kept, (sw_range){0, element % stripe.period}));
}

/* The stripe's own numbers for what it has of some of the array's elements. */
static inline sw_range sw_stripe_part(sw_stripe stripe, sw_range elements)
{
    return (sw_range){sw_stripe_count(stripe, elements.begin), sw_stripe_count(stripe, elements.end)};
}

/* The shortest run of the array's elements that takes in these of the stripe's. */
static inline sw_range sw_stripe_hull(sw_stripe stripe, sw_range own)
{
    if (sw_length(own) == 0)
        return own;
    return (sw_range){sw_stripe_run(stripe, own.begin, own.end).begin,
                      sw_stripe_run(stripe, own.end - 1, own.end).end};
}

#endif

/* Reading a part's values into any layout, and checking that the parts have given each element once. */
#ifndef SW_FORMATS_CHECKPOINT_INTERSECTION_H
#define SW_FORMATS_CHECKPOINT_INTERSECTION_H

#include "formats/checkpoint/part.h"

/* Sums up runs of elements, so that two sets of them are equal only if they have the same elements as often.
 */
typedef struct sw_cover {
    int64_t count;
    uint64_t ends;
} sw_cover;

void sw_cover_add(sw_cover *cover, const char *parameter, const char *content, sw_range elements);

static inline bool sw_cover_equals(sw_cover a, sw_cover b)
{
    return a.count == b.count && a.ends == b.ends;
}

/* The elements that an excerpt has in common with a run of another stripe of its content. It holds no
 * pointers, as ranks send it to each other. */
typedef struct sw_intersection {
    sw_stripe stored_stripe; /* this and the next two are the excerpt's */
    sw_range stored;
    int64_t offset;
    sw_stripe stripe;
    sw_range wanted; /* numbered within `stripe` */
} sw_intersection;

/* Returns the whole of an excerpt. */
sw_intersection sw_intersection_of(const sw_excerpt *excerpt);

/* Intersects the same excerpt with another run, and narrows `wanted` to where the excerpt lies. */
sw_intersection sw_intersection_for(sw_intersection intersection, sw_stripe stripe, sw_range wanted);

int64_t sw_intersection_count(sw_intersection intersection);
void sw_intersection_cover(sw_intersection intersection, const char *parameter, const char *content,
                           sw_cover *cover);

/* `out` stands for the elements `wanted`, and gets those that the excerpt has. */
sw_status sw_intersection_read(const sw_file *part, sw_intersection intersection, float *out);

/* These do the same in two steps, between which the values lie end to end. */
sw_status sw_intersection_pack(const sw_file *part, sw_intersection intersection, float *packed);
void sw_intersection_unpack(sw_intersection intersection, const float *packed, float *out);

#endif

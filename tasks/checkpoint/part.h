/* A part: what one rank wrote of a checkpoint. It is a safetensors file whose tensors are excerpts, each a
 * run of elements within a stripe of one content, as its name says. */
#ifndef SW_TASKS_CHECKPOINT_PART_H
#define SW_TASKS_CHECKPOINT_PART_H

#include "formats/safetensors.h"
#include "mesh/stripe.h"
#include "tasks/checkpoint/manifest.h"

typedef struct sw_excerpt {
    const char *parameter, *content;
    sw_stripe stripe;
    sw_range elements; /* numbered within the stripe */
    int64_t offset;    /* in the file, in bytes */
} sw_excerpt;

/* A string to free; NULL without memory. */
char *sw_excerpt_name(const sw_excerpt *excerpt);

/* From its first element to its last, numbered over the whole content. */
static inline sw_range sw_excerpt_extent(const sw_excerpt *excerpt)
{
    return sw_stripe_hull(excerpt->stripe, excerpt->elements);
}

/* A zeroed one is closed. */
typedef struct sw_part_file {
    sw_safetensors set;
    SW_LIST(sw_excerpt) excerpts; /* by parameter, then by content */
} sw_part_file;

/* Checks each excerpt against the manifest's shapes. Close it even after a failure. */
sw_status sw_part_open(sw_part_file *part, const sw_manifest *manifest, const char *folder, size_t index);
void sw_part_close(sw_part_file *part);

/* The indices of the excerpts of one content. */
sw_range sw_part_find(const sw_part_file *part, const char *parameter, const char *content);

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

/* `out` stands for the elements `wanted` of `stripe`, which may be any. Fills in those that the excerpt has,
 * and adds them to `cover`. */
sw_status sw_excerpt_read(const sw_part_file *part, const sw_excerpt *excerpt, sw_stripe stripe,
                          sw_range wanted, float *out, sw_cover *cover);

#endif

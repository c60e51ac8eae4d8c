/* A part: what one rank wrote of a checkpoint. It is a safetensors file whose tensors are excerpts, each a
 * run of elements within a stripe of one content, as its name says. */
#ifndef SW_FORMATS_CHECKPOINT_PART_H
#define SW_FORMATS_CHECKPOINT_PART_H

#include "formats/checkpoint/manifest.h"
#include "formats/safetensors.h"
#include "mesh/stripe.h"

typedef struct sw_excerpt {
    const char *parameter, *content;
    sw_stripe stripe;
    sw_range elements; /* numbered within the stripe */
    int64_t offset;    /* in the file, in bytes */
} sw_excerpt;

/* A string to free; NULL without memory. */
char *sw_excerpt_name(const sw_excerpt *excerpt);

typedef struct sw_part_name {
    char text[48];
} sw_part_name;

/* The name of the file that a rank writes. */
sw_part_name sw_part_name_of(int rank);

/* Closes a part that was being written. If `status` is SW_OK, it first syncs the part and gives it its name.
 */
sw_status sw_part_finish(sw_draft *file, sw_status status);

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

/* Keeps one part open at a time, for reading values. A zeroed one is closed; close its file at the end. */
typedef struct sw_part_reader {
    sw_file file;
    size_t index;
} sw_part_reader;

/* Does nothing if that part is the open one. */
sw_status sw_part_reader_open(sw_part_reader *reader, const sw_manifest *manifest, const char *folder,
                              size_t index);

#endif

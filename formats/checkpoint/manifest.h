/* A checkpoint's manifest, and the checksums by which it vouches for itself and for the files beside it.
 * docs/checkpoints.md defines the format, which every later release must read. */
#ifndef SW_FORMATS_CHECKPOINT_MANIFEST_H
#define SW_FORMATS_CHECKPOINT_MANIFEST_H

#include <shardweave/context.h>

#include "base/numbers.h"
#include "formats/file.h"
#include "formats/json.h"

#define SW_MANIFEST_FILE "manifest.json"
#define SW_CALLER_FILE "caller.bin"

enum { SW_FORMAT_VERSION = 1, SW_CHECKSUM_BLOCK_BYTES = 16 << 20 };

/* The pointers lead into `root`. A zeroed one is closed. */
typedef struct sw_manifest {
    json_t *root;
    uint32_t checksum;
    int version, n_ranks, n_not_finite;
    json_int_t step, block_bytes;
    const char *time, *layout, *choice;
    json_t *facts, *training, *optimizers, *parameters;
    json_t *parts, *caller; /* listed files; the second may be NULL */
} sw_manifest;

/* Collective, unless `context` is NULL. Rank 0 reads it for all. A later version is SW_ERR_UNSUPPORTED. Close
 * it even after a failure. */
sw_status sw_manifest_read(sw_context *context, sw_manifest *manifest, const char *folder);
void sw_manifest_close(sw_manifest *manifest);

/* Puts the format's name and version before `fields`, and the checksum after them. */
sw_status sw_manifest_write(json_t *fields, const char *folder);

/* As sw_checkpoint_has(). */
bool sw_manifest_has(const sw_manifest *manifest, const char *parameter, const char *content,
                     sw_shape *shape);

/* Returns a parameter's index in `optimizers`, or SIZE_MAX if it has none. */
size_t sw_manifest_optimizer_of(const sw_manifest *manifest, const char *parameter);

int64_t sw_manifest_n_blocks(const sw_manifest *manifest, size_t part);

/* Returns the blocks that one of several readers checks, numbered over all parts end to end. With as many
 * readers as parts, each gets the part that it would have written. */
sw_range sw_manifest_partition_blocks(const sw_manifest *manifest, int n_readers, int reader);

json_t *sw_shape_to_json(sw_shape shape);
bool sw_shape_from_json(const json_t *sizes, sw_shape *shape);

/* ---- Listed files ---- */

typedef struct sw_listed_file {
    const char *name;
    json_int_t bytes;
    json_t *checksums; /* one for each block */
} sw_listed_file;

/* Of an entry of a manifest that was read. */
sw_listed_file sw_listed_file_of(json_t *entry);
sw_listed_file sw_manifest_part(const sw_manifest *manifest, size_t index);

/* Checks a file's size and some of its blocks. */
sw_status sw_listed_file_check(const sw_manifest *manifest, const char *folder, sw_listed_file listed,
                               sw_range blocks);

/* Collective. Rank 0 checks the file and reads it for all, with a zero after it. Free the text even after a
 * failure. */
sw_status sw_listed_file_read(sw_context *context, const sw_manifest *manifest, const char *folder,
                              sw_listed_file listed, char **text);

/* Returns the checksum of some bytes and then `data`, given that of the first. No bytes have 0. */
uint32_t sw_checksum_extend(uint32_t checksum, const void *data, int64_t bytes);

/* Of a file that this release writes. */
static inline int64_t sw_n_blocks(int64_t bytes)
{
    return sw_ceil_div(bytes, SW_CHECKSUM_BLOCK_BYTES);
}

/* Writes to a draft that has `*written` bytes, and extends the checksums of its blocks, which start as zeros.
 */
sw_status sw_write_summed(sw_draft *draft, int64_t *written, uint32_t *checksums, const void *data,
                          int64_t bytes);

/* The entry for a file written that way; NULL without memory. */
json_t *sw_list_file(const char *name, int64_t bytes, const uint32_t *checksums);

#endif

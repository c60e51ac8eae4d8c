/* safetensors files: a little-endian uint64 length, a JSON header of that length, then the tensors' bytes. */
#ifndef SW_FORMATS_SAFETENSORS_H
#define SW_FORMATS_SAFETENSORS_H

#include "formats/bytes.h"
#include "formats/file.h"

/* ---- Reading ---- */

typedef struct sw_stored_type {
    const char *name; /* as in the header */
    int bits;
    void (*widen)(const void *stored, int64_t count, float *out); /* NULL unless it is read as weights */
} sw_stored_type;

typedef struct sw_stored_tensor {
    char *name;
    const sw_stored_type *type;
    sw_shape shape;
    int64_t n_elements;
    size_t file;           /* index into the set's files */
    int64_t offset, bytes; /* from the start of that file */
} sw_stored_tensor;

/* The checked headers of one or more files. A zeroed set is empty. */
typedef struct sw_safetensors {
    SW_LIST(sw_file) files;
    SW_LIST(sw_stored_tensor) tensors; /* sorted by name */
} sw_safetensors;

/* Adds the tensors of one file, or of all the files that a model.safetensors.index.json in `folder` lists.
 * After a failure the set can only be closed. */
sw_status sw_safetensors_add_file(sw_safetensors *set, const char *path);
sw_status sw_safetensors_add_index(sw_safetensors *set, const char *folder, const char *index_name);
void sw_safetensors_close(sw_safetensors *set);

/* NULL if there is none such. */
const sw_stored_tensor *sw_safetensors_find(const sw_safetensors *set, const char *name);
const char *sw_safetensors_path(const sw_safetensors *set, const sw_stored_tensor *tensor);

/* The elements [first, first + count) of an F32, F16 or BF16 tensor. It takes no memory beyond `out`. */
sw_status sw_safetensors_read(const sw_safetensors *set, const sw_stored_tensor *tensor, int64_t first,
                              int64_t count, float *out);

/* ---- Writing ---- */

typedef struct sw_tensor_entry {
    const char *name;
    sw_shape shape;
} sw_tensor_entry;

/* Appends all that precedes the values in a file of these tensors, which are SW_F32 or SW_BF16. */
sw_status sw_safetensors_header(const sw_tensor_entry *tensors, size_t n_tensors, sw_dtype dtype,
                                sw_bytes *header);

/* Streams one file: the header, then the values of the tensors in the order listed. A zeroed one is closed.
 */
typedef struct sw_safetensors_writer {
    sw_draft draft;
    sw_dtype dtype;
    int64_t n_missing; /* elements that the header promises and that are yet to come */
} sw_safetensors_writer;

/* `dtype` is SW_F32 or SW_BF16. */
sw_status sw_safetensors_begin(sw_safetensors_writer *writer, const char *folder, const char *name,
                               const sw_tensor_entry *tensors, size_t n_tensors, sw_dtype dtype);
sw_status sw_safetensors_append(sw_safetensors_writer *writer, const float *values, int64_t count);

/* Checks that the file is whole and syncs it. The caller then publishes or just closes the draft. */
sw_status sw_safetensors_end(sw_safetensors_writer *writer);

#endif

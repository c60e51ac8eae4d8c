#include "formats/safetensors.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "formats/json.h"

#include <inttypes.h>
#include <stdlib.h>

/* Lists a tensor whose values start at `*offset`, and moves that past them. */
static bool add_entry(json_t *header, const sw_tensor_entry *tensor, sw_dtype dtype, json_int_t *offset)
{
    json_t *shape = json_array();
    bool built = true;
    for (int i = 0; i < tensor->shape.n_dims; i++)
        built &= json_array_append_new(shape, json_integer(tensor->shape.dims[i])) == 0;
    json_int_t begin = *offset;
    *offset += sw_shape_size(tensor->shape) * sw_dtype_bytes(dtype);
    json_t *entry = json_pack("{s:s, s:o, s:[I,I]}", "dtype", dtype == SW_BF16 ? "BF16" : "F32", "shape",
                              shape, "data_offsets", begin, *offset);
    return json_object_set_new(header, tensor->name, entry) == 0 && built;
}

static char *header_text(const sw_tensor_entry *tensors, size_t n_tensors, sw_dtype dtype)
{
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    json_int_t offset = 0;
    bool built = header != NULL;
    for (size_t i = 0; built && i < n_tensors; i++)
        built = add_entry(header, &tensors[i], dtype, &offset);
    char *text = built ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

/* Spaces pad the text, so that readers who map the file find the data aligned. */
static sw_status frame(sw_string_view text, sw_bytes *header)
{
    static const char spaces[] = "        ";
    uint64_t padded = (uint64_t)sw_round_up((int64_t)text.n, sizeof spaces - 1);
    SW_TRY(sw_bytes_append(header, (sw_string_view){(const char *)&padded, sizeof padded}));
    SW_TRY(sw_bytes_append(header, text));
    return sw_bytes_append(header, (sw_string_view){spaces, padded - text.n});
}

sw_status sw_safetensors_header(const sw_tensor_entry *tensors, size_t n_tensors, sw_dtype dtype,
                                sw_bytes *header)
{
    if (dtype != SW_F32 && dtype != SW_BF16)
        return sw_fail(SW_ERR_ARGUMENT, "weights are saved as SW_F32 or SW_BF16, not as type %d", dtype);
    char *text = header_text(tensors, n_tensors, dtype);
    sw_budget_suspend(true);
    sw_status status = text ? frame(sw_string_view_of(text), header) : sw_fail_memory("a safetensors header");
    sw_budget_suspend(false);
    free(text);
    return status;
}

sw_status sw_safetensors_begin(sw_safetensors_writer *writer, const char *folder, const char *name,
                               const sw_tensor_entry *tensors, size_t n_tensors, sw_dtype dtype)
{
    *writer = (sw_safetensors_writer){.dtype = dtype};
    for (size_t i = 0; i < n_tensors; i++)
        writer->n_missing += sw_shape_size(tensors[i].shape);
    sw_remove_abandoned_drafts(folder);
    sw_bytes header = {0};
    sw_status status = sw_safetensors_header(tensors, n_tensors, dtype, &header);
    if (status == SW_OK)
        status = sw_draft_open(&writer->draft, folder, name);
    if (status == SW_OK)
        status = sw_draft_write(&writer->draft, header.at, header.n);
    free(header.at);
    return status;
}

sw_status sw_safetensors_append(sw_safetensors_writer *writer, const float *values, int64_t count)
{
    if (count < 0 || count > writer->n_missing)
        return sw_fail(SW_ERR_ARGUMENT, "'%s' has room for %" PRId64 " more elements, not %" PRId64,
                       writer->draft.path, writer->n_missing, count);
    writer->n_missing -= count;
    if (writer->dtype == SW_F32)
        return sw_draft_write(&writer->draft, values, (size_t)count * sizeof *values);

    enum { RUN = 32 * 1024 };
    uint16_t halves[RUN];
    for (int64_t done = 0; done < count; done += RUN) {
        int64_t n = sw_min(RUN, count - done);
        for (int64_t i = 0; i < n; i++)
            halves[i] = sw_float_to_bf16(values[done + i]);
        SW_TRY(sw_draft_write(&writer->draft, halves, (size_t)n * sizeof *halves));
    }
    return SW_OK;
}

sw_status sw_safetensors_end(sw_safetensors_writer *writer)
{
    if (writer->n_missing > 0)
        return sw_fail(SW_ERR_STATE, "'%s' still lacks %" PRId64 " elements", writer->draft.path,
                       writer->n_missing);
    return sw_draft_sync(&writer->draft);
}

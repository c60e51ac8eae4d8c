/* Saving adapters: merged into the weights as those stream by, and by themselves as PEFT's files. */
#include "models/lora.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/safetensors.h"
#include "models/vectors.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Merging ---- */

/* Collective. Gives `out`, unless that is NULL, the matrix times `factor`, transposed or not. */
static sw_status read_factor(const sw_weights_source *source, sw_lora_matrix matrix, float factor,
                             bool transpose, float *spare, float *out)
{
    int64_t rows = matrix.shape.dims[0], columns = matrix.shape.dims[1];
    SW_TRY(source->read(source->user, matrix.name, 0, rows * columns, spare));
    for (int64_t i = 0; out && spare && i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            out[transpose ? j * rows + i : i * columns + j] = factor * spare[i * columns + j];
    return SW_OK;
}

/* The update is B A, or A' B' for a weight stored as [in, out]. */
sw_status sw_lora_update_read(sw_lora_update *update, const sw_lora *lora, const char *parameter,
                              const sw_weights_source *source)
{
    const sw_linear_layer *layer = sw_lora_find(lora, parameter);
    *update = (sw_lora_update){0};
    if (!layer)
        return SW_OK;
    sw_context *context = source->context;
    bool transposed = layer->transposed, allocated = true;
    int64_t rows = transposed ? layer->in : layer->out, columns = transposed ? layer->out : layer->in;
    float *spare = NULL;
    *update = (sw_lora_update){.rank = lora->rank, .columns = columns};
    if (sw_context_rank(context) == 0) {
        update->left = calloc((size_t)(rows * lora->rank), sizeof(float));
        update->right = calloc((size_t)(lora->rank * columns), sizeof(float));
        update->row = calloc((size_t)columns, sizeof(float));
        spare = calloc((size_t)(sw_max(rows, columns) * lora->rank), sizeof(float));
        allocated = update->left && update->right && update->row && spare;
    }
    sw_lora_matrix a = sw_lora_matrix_of(lora, layer, false), b = sw_lora_matrix_of(lora, layer, true);
    sw_status status = sw_agree(context, allocated ? SW_OK : sw_fail_memory("merging an adapter"));
    if (status == SW_OK)
        status = read_factor(source, transposed ? a : b, (float)sw_lora_scale(lora), transposed, spare,
                             update->left);
    if (status == SW_OK)
        status = read_factor(source, transposed ? b : a, 1, transposed, spare, update->right);
    free(spare);
    return status;
}

void sw_lora_update_free(sw_lora_update *update)
{
    free(update->left);
    free(update->right);
    free(update->row);
    *update = (sw_lora_update){0};
}

/* The small terms are summed apart, so that each weight is rounded once. */
void sw_lora_update_apply(const sw_lora_update *update, int64_t first, int64_t count, float *weights)
{
    for (int64_t done = 0, n; done < count; done += n) {
        int64_t row = (first + done) / update->columns, column = (first + done) % update->columns;
        n = sw_min(count - done, update->columns - column);
        memset(update->row, 0, (size_t)n * sizeof *update->row);
        for (int64_t k = 0; k < update->rank; k++)
            sw_add_scaled(update->row, update->left[row * update->rank + k],
                          update->right + k * update->columns + column, n);
        sw_add_scaled(weights + done, 1, update->row, n);
    }
}

/* ---- PEFT's files ---- */

static sw_status save_config(const sw_lora *lora, const char *folder)
{
    /* Some readers take only an integer for alpha. */
    bool whole = lora->alpha < 0x1p53 && lora->alpha == (double)(json_int_t)lora->alpha;
    json_t *config =
        json_pack("{s:s, s:s, s:O?, s:I, s:o, s:f, s:O, s:b, s:s, s:b}", "peft_type", "LORA", "task_type",
                  "CAUSAL_LM", "base_model_name_or_path", lora->base_model, "r", (json_int_t)lora->rank,
                  "lora_alpha", whole ? json_integer((json_int_t)lora->alpha) : json_real(lora->alpha),
                  "lora_dropout", 0.0, "target_modules", lora->targets, "fan_in_fan_out",
                  lora->layers.at[0].transposed, "bias", "none", "inference_mode", true);
    sw_status status =
        config ? sw_json_save(config, folder, "adapter_config.json") : sw_fail_memory("adapter_config.json");
    json_decref(config);
    return status;
}

#define PEFT_PREFIX "base_model.model."

/* Zeroed on the ranks that do not write. */
typedef struct output {
    sw_path folder;
    sw_safetensors_writer weights;
    float *matrix; /* room for the largest */
} output;

static sw_status begin(const sw_lora *lora, const char *folder, output *out)
{
    SW_TRY(sw_path_join(&out->folder, folder, SW_ADAPTER_FOLDER));
    SW_TRY(sw_make_folder(out->folder.text));
    size_t n = 2 * lora->layers.n;
    int64_t largest = 1;
    char(*names)[sizeof PEFT_PREFIX + SW_NAME_BYTES] = calloc(n + 1, sizeof *names);
    sw_tensor_entry *tensors = calloc(n + 1, sizeof *tensors);
    for (size_t i = 0; names && tensors && i < n; i++) {
        sw_lora_matrix matrix = sw_lora_matrix_at(lora, i);
        snprintf(names[i], sizeof *names, PEFT_PREFIX "%s", matrix.name);
        tensors[i] = (sw_tensor_entry){names[i], matrix.shape};
        largest = sw_max(largest, sw_shape_size(matrix.shape));
    }
    out->matrix = calloc((size_t)largest, sizeof *out->matrix);
    sw_status status =
        names && tensors && out->matrix
            ? sw_safetensors_begin(&out->weights, out->folder.text, SW_ADAPTER_FILE, tensors, n, SW_F32)
            : sw_fail_memory("saving the adapters");
    free(tensors);
    free(names);
    return status;
}

static sw_status stream(const sw_lora *lora, const sw_weights_source *source, output *out)
{
    for (size_t i = 0; i < 2 * lora->layers.n; i++) {
        sw_lora_matrix matrix = sw_lora_matrix_at(lora, i);
        int64_t count = sw_shape_size(matrix.shape);
        SW_TRY(source->read(source->user, matrix.name, 0, count, out->matrix));
        sw_status written = out->matrix ? sw_safetensors_append(&out->weights, out->matrix, count) : SW_OK;
        SW_TRY(sw_agree(source->context, written));
    }
    return SW_OK;
}

static sw_status finish(const sw_lora *lora, output *out)
{
    SW_TRY(sw_safetensors_end(&out->weights));
    SW_TRY(save_config(lora, out->folder.text));
    return sw_draft_publish(&out->weights.draft);
}

sw_status sw_lora_save(const sw_lora *lora, const sw_weights_source *source, const char *folder)
{
    sw_context *context = source->context;
    bool writes = sw_context_rank(context) == 0;
    output out = {0};
    sw_status status = sw_agree(context, writes ? begin(lora, folder, &out) : SW_OK);
    if (status == SW_OK)
        status = stream(lora, source, &out);
    if (status == SW_OK)
        status = sw_agree(context, writes ? finish(lora, &out) : SW_OK);
    sw_draft_close(&out.weights.draft);
    free(out.matrix);
    return status;
}

/* Merging an adapter into its weight, as that streams by. */
#include "models/lora.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/ranks.h"
#include "models/vectors.h"

#include <stdlib.h>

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
sw_status sw_lora_update_read(sw_lora_update *update, const sw_linear_layer *layer,
                              const sw_weights_source *source)
{
    *update = (sw_lora_update){0};
    if (!layer)
        return SW_OK;
    sw_context *context = source->context;
    bool transposed = layer->transposed, allocated = true;
    int64_t rows = transposed ? layer->in : layer->out, columns = transposed ? layer->out : layer->in;
    float *spare = NULL;
    *update = (sw_lora_update){.rank = layer->rank, .columns = columns};
    if (sw_ranks_own(context) == 0) {
        update->left = calloc((size_t)(rows * layer->rank), sizeof(float));
        update->right = calloc((size_t)(layer->rank * columns), sizeof(float));
        update->row = calloc((size_t)columns, sizeof(float));
        spare = calloc((size_t)(sw_max(rows, columns) * layer->rank), sizeof(float));
        allocated = update->left && update->right && update->row && spare;
    }
    sw_lora_matrix a = sw_lora_matrix_of(layer, false), b = sw_lora_matrix_of(layer, true);
    sw_status status = sw_ranks_agree(context, allocated ? SW_OK : sw_fail_memory("merging an adapter"));
    if (status == SW_OK)
        status =
            read_factor(source, transposed ? a : b, (float)layer->scale, transposed, spare, update->left);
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

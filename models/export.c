/* From a checkpoint, or from an adapter and its base, to a Hugging Face folder, without a trainer. */
#include "models/model.h"

#include "base/guest.h"

#include <inttypes.h>

typedef struct origin {
    sw_model *model;
    sw_checkpoint *checkpoint; /* may be NULL */
} origin;

static sw_status read_weights(void *user, const char *parameter, int64_t first, int64_t count, float *out)
{
    const origin *from = user;
    sw_status status = SW_OK;
    if (out && from->checkpoint && sw_checkpoint_has(from->checkpoint, parameter, "weight", NULL))
        status = sw_checkpoint_read(from->checkpoint, parameter, "weight", first, count, out);
    else if (out)
        status = sw_model_read_stored(from->model, parameter, !from->model->lora.rank, first, count, out);
    return sw_agree(from->model->context, status);
}

/* Takes the parameter's elements off `n_left`, if the checkpoint has it. */
static sw_status match(const origin *from, const char *name, sw_shape wanted, bool is_stored, int64_t *n_left)
{
    sw_shape shape;
    if (!sw_checkpoint_has(from->checkpoint, name, "weight", &shape))
        return is_stored ? SW_OK
                         : sw_fail(SW_ERR_MISMATCH,
                                   "neither the checkpoint nor the model '%s' has the weights of '%s'",
                                   from->model->folder.text, name);
    if (!sw_shape_equal(shape, wanted))
        return sw_fail(SW_ERR_MISMATCH, "'%s' has shape %s in the checkpoint, but %s in the model '%s'", name,
                       sw_shape_show(shape).text, sw_shape_show(wanted).text, from->model->folder.text);
    *n_left -= sw_shape_size(shape);
    return SW_OK;
}

static sw_status match_all(const origin *from)
{
    const sw_model *model = from->model;
    SW_TRY(sw_model_check_base(model));
    if (!from->checkpoint)
        return model->info.has_adapter && !model->lora.rank
                   ? SW_OK
                   : sw_fail(SW_ERR_ARGUMENT,
                             "there is no checkpoint to export, and no adapter in '%s' to merge",
                             model->folder.text);
    sw_checkpoint_info info = {.size = sizeof info};
    SW_TRY(sw_checkpoint_describe(from->checkpoint, &info));
    int64_t n_left = info.n_parameters;
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++) {
        const sw_value *parameter = sw_graph_parameter(model->outline, i);
        SW_TRY(match(from, sw_value_name(parameter), sw_value_shape(parameter), model->info.has_weights,
                     &n_left));
    }
    for (size_t i = 0; i < 2 * model->lora.layers.n; i++) {
        sw_lora_matrix matrix = sw_lora_matrix_at(&model->lora, i);
        SW_TRY(match(from, matrix.name, matrix.shape, false, &n_left));
    }
    if (n_left == 0)
        return SW_OK;
    return sw_fail(SW_ERR_MISMATCH,
                   "'%s' has %" PRId64
                   " weights that the model '%s' has no place for; it is of another model, "
                   "or has adapters",
                   info.path, n_left, model->folder.text);
}

sw_status sw_model_export(sw_model *model, sw_checkpoint *checkpoint, const char *folder,
                          const sw_save_options *options)
{
    SW_AS_GUEST;
    SW_TRY(sw_model_check_context(model));
    origin from = {model, checkpoint};
    SW_TRY(sw_agree(model->context, match_all(&from)));
    return sw_model_write(model, &(sw_weights_source){model->context, read_weights, &from}, folder, options);
}

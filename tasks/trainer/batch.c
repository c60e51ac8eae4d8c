/* Taking in a batch. Indices are checked here, on the host, so that no kernel has to. */
#include <shardweave/ops.h>

#include "tasks/trainer/trainer.h"

#include <stdlib.h>

static bool *fed_in(const sw_trainer *trainer, sw_routine routine)
{
    return trainer->fed + routine * trainer->n_inputs;
}

sw_status sw_batch_find_needs(sw_trainer *trainer)
{
    const sw_plan *plan = &trainer->plan;
    trainer->fed = calloc(SW_N_ROUTINES * trainer->n_inputs, sizeof *trainer->fed);
    if (!trainer->fed)
        return sw_fail_memory("the list of inputs");
    SW_EACH (call, plan->calls)
        for (sw_routine routine = 0; call->codelet == &sw_feed_codelet && routine < SW_N_ROUTINES; routine++)
            fed_in(trainer, routine)[((const sw_value *)call->attributes)->ordinal] |=
                call->task >= plan->routines[routine].begin && call->task < plan->routines[routine].end;
    return SW_OK;
}

static sw_status check_indices(const sw_value *input, const int32_t *indices, int64_t first_sample,
                               int64_t n_samples)
{
    sw_index_limit limit = input->limit;
    int64_t each = sw_value_n_elements(input);
    for (int64_t i = 0; limit.end && i < n_samples * each; i++)
        if ((indices[i] < 0 || indices[i] >= limit.end) && !(limit.may_ignore && indices[i] == SW_IGNORE))
            return sw_fail(SW_ERR_ARGUMENT,
                           "the input '%s' holds %d at element %lld of sample %lld, but takes 0 to %lld%s",
                           sw_value_name(input), indices[i], (long long)(i % each),
                           (long long)(first_sample + i / each), (long long)limit.end - 1,
                           limit.may_ignore ? " or SW_IGNORE" : "");
    return SW_OK;
}

sw_status sw_batch_take(sw_step *step, const void *const *inputs)
{
    const sw_trainer *trainer = step->trainer;
    int64_t first, count;
    sw_trainer_samples(trainer, step->data.n_samples, &first, &count);
    for (size_t i = 0; count > 0 && i < trainer->n_inputs; i++) {
        const sw_value *input = trainer->job.graph->inputs.at[i];
        if (!fed_in(trainer, step->routine)[i])
            continue;
        if (!inputs || !inputs[i])
            return sw_fail(SW_ERR_ARGUMENT,
                           "the input '%s' is NULL, but this rank has %lld samples of the batch",
                           sw_value_name(input), (long long)count);
        if (input->signature.dtype == SW_I32)
            SW_TRY(check_indices(input, inputs[i], first, count));
        memcpy(step->data.inputs[i], inputs[i], (size_t)(count * sw_value_n_elements(input)) * sizeof(float));
    }
    return SW_OK;
}

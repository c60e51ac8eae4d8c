/* Taking in a batch. Indices are checked here, on the host, so that no kernel has to. */
#include <shardweave/ops.h>
#include <shardweave/packing.h>

#include "base/random.h"
#include "tasks/graph/loss.h"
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

/* ---- The step's copy ---- */

/* An upload from memory that is not pinned may wait until the accelerator's queue is empty. */
static const sw_driver *pinning_driver(const sw_step *step)
{
    const sw_driver *driver = step->trainer->context->attachment.driver;
    return driver && driver->pin ? driver : NULL;
}

static int64_t input_bytes(const sw_value *input, int64_t room)
{
    return sw_round_up(room * sw_value_n_elements(input) * (int64_t)sizeof(float), 64);
}

void sw_batch_free(sw_step *step)
{
    if (step->pinned_inputs)
        pinning_driver(step)->unpin(step->pinned_inputs);
    free(step->input_memory);
}

bool sw_batch_reserve(sw_step *step, int64_t room)
{
    enum { PAGE_BYTES = 4096 }; /* only whole pages can be pinned */
    const sw_graph *graph = step->trainer->job.graph;
    const sw_driver *driver = pinning_driver(step);
    if (room <= step->input_room)
        return true;
    int64_t bytes = 0;
    SW_EACH (input, graph->inputs)
        bytes += input_bytes(*input, room);
    bytes = sw_round_up(sw_max(bytes, 1), PAGE_BYTES);
    char *memory = calloc(1, (size_t)bytes + PAGE_BYTES);
    if (!memory)
        return false;
    sw_batch_free(step);
    char *next = memory + PAGE_BYTES - (uintptr_t)memory % PAGE_BYTES;
    step->input_memory = memory;
    step->input_room = room;
    step->pinned_inputs =
        driver && driver->pin(next, bytes) == SW_OK ? next : NULL; /* or uploads are slower */
    for (size_t i = 0; i < graph->inputs.n; next += input_bytes(graph->inputs.at[i++], room))
        step->data.inputs[i] = next;
    return true;
}

/* ---- Packed batches ---- */

/* Loops with `sample` pointing at each of this rank's samples of a step's packed batch. */
#define EACH_OWN_SAMPLE(sample, step)                                                                        \
    for (sw_packed_sample * (sample) = next_own(step, NULL); sample; (sample) = next_own(step, sample))

static sw_packed_sample *next_own(const sw_step *step, sw_packed_sample *after)
{
    const sw_packed_batch *batch = &step->packed;
    if (batch->n_samples == 0)
        return NULL;
    int share = sw_job_share_index(&step->trainer->job, step->trainer->context->rank);
    for (sw_packed_sample *s = after ? after + 1 : batch->samples; s < batch->samples + batch->n_samples; s++)
        if (s->share == share)
            return s;
    return NULL;
}

static int64_t count_own_positions(const sw_step *step)
{
    int64_t n = 0;
    EACH_OWN_SAMPLE (sample, step)
        n += sample->length;
    return n;
}

sw_status sw_trainer_pack(sw_trainer *trainer, int64_t n_samples, const int64_t *lengths,
                          const int64_t *n_targets, int64_t *own, int64_t *n_own)
{
    SW_WITH_TURN;
    if (!trainer || !own || !n_own)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_pack: the trainer, own or n_own is NULL");
    const sw_job *job = &trainer->job;
    *n_own = 0;
    if (!sw_job_packs(job))
        return sw_fail(SW_ERR_STATE, "sw_trainer_pack: the graph is not packed; see sw_graph_pack()");
    sw_step *step = sw_steps_await_next(trainer);
    sw_packed_batch *batch = &step->packed;
    batch->is_new = false;
    SW_TRY(sw_batch_check_size(trainer, n_samples));
    SW_TRY(sw_packing_describe(&job->packing, n_samples, lengths, n_targets, batch->samples));
    batch->n_samples = n_samples;
    batch->digest = 0;
    for (const sw_packed_sample *s = batch->samples; s < batch->samples + n_samples; s++)
        batch->digest = sw_random(sw_random(batch->digest, (uint64_t)s->length), (uint64_t)s->n_targets);
    batch->n_micro_batches = sw_packing_partition(job, &trainer->plan.choice, sw_shares_for_packing(trainer),
                                                  batch->samples, n_samples, batch->bins);
    if (!sw_batch_reserve(step, count_own_positions(step)))
        return sw_fail_memory("a batch's inputs");
    EACH_OWN_SAMPLE (sample, step)
        own[(*n_own)++] = sample->index;
    batch->is_new = true;
    return SW_OK;
}

/* Computes the inputs of the graph's selection, and gives each sample its true number of targets. */
static void select_targets(sw_step *step, const int32_t *targets)
{
    const sw_selection *selection = &step->trainer->job.graph->selection;
    int32_t *selected = step->data.inputs[selection->selected_targets->ordinal];
    int32_t *position_of_target = step->data.inputs[selection->position_of_target->ordinal];
    int32_t *target_of_position = step->data.inputs[selection->target_of_position->ordinal];
    int64_t micro_batch = -1;
    int32_t position = 0, target = 0; /* within the micro-batch */
    EACH_OWN_SAMPLE (sample, step) {
        if (sample->micro_batch != micro_batch)
            position = target = 0;
        micro_batch = sample->micro_batch;
        for (int64_t i = 0; i < sample->length; i++, targets++, position++) {
            *target_of_position++ = *targets == SW_IGNORE ? -1 : target++;
            if (*targets == SW_IGNORE)
                continue;
            *selected++ = *targets;
            *position_of_target++ = position;
            sample->n_targets++;
        }
    }
}

/* ---- Any batch ---- */

sw_status sw_batch_check_size(const sw_trainer *trainer, int64_t n_samples)
{
    if (n_samples < 0 || n_samples > trainer->job.batch)
        return sw_fail(SW_ERR_ARGUMENT, "the batch has %lld samples, but the trainer was made for 0 to %lld",
                       (long long)n_samples, (long long)trainer->job.batch);
    return SW_OK;
}

/* Returns this rank's samples of the step's batch, which are none if they are packed. */
static sw_range own_padded_samples(const sw_step *step)
{
    const sw_job *job = &step->trainer->job;
    sw_range share = sw_step_share(step, sw_job_share_index(job, step->trainer->context->rank));
    return sw_overlap(share, (sw_range){0, sw_job_packs(job) ? 0 : step->data.n_samples});
}

static sw_status check_sample(const sw_step *step, const sw_value *input, sw_index_limit limit,
                              const int32_t *indices, int64_t n, int64_t sample)
{
    const sw_value *ambiguous = step->routine == SW_INFER ? NULL : input->ambiguous_in;
    for (int64_t i = 0; limit.end && i < n; i++) {
        bool ignored = limit.may_ignore && indices[i] == SW_IGNORE;
        if ((indices[i] < 0 || indices[i] >= limit.end) && !ignored)
            return sw_fail(SW_ERR_ARGUMENT,
                           "the input '%s' holds %d at element %lld of sample %lld, but takes 0 to %lld%s",
                           sw_value_name(input), indices[i], (long long)i, (long long)sample,
                           (long long)limit.end - 1, limit.may_ignore ? " or SW_IGNORE" : "");
        if (ignored && ambiguous)
            return sw_fail(
                SW_ERR_ARGUMENT,
                "the input '%s' holds SW_IGNORE at element %lld of sample %lld, and it is ambiguous "
                "whether that counts in the mean of '%s'; add that term with sw_graph_add_loss_at()",
                sw_value_name(input), (long long)i, (long long)sample, sw_value_name(ambiguous));
    }
    return SW_OK;
}

static sw_status check_input(const sw_step *step, const sw_value *input, sw_index_limit limit,
                             const void *const *inputs)
{
    const int32_t *indices = inputs ? inputs[input->ordinal] : NULL;
    if (!indices)
        return sw_fail(SW_ERR_ARGUMENT, "the input '%s' is NULL, but this rank has samples of the batch",
                       sw_value_name(input));
    int64_t each = sw_value_n_elements(input);
    sw_range padded = own_padded_samples(step);
    for (int64_t i = 0; i < sw_length(padded); i++)
        SW_TRY(check_sample(step, input, limit, indices + i * each, each, padded.begin + i));
    EACH_OWN_SAMPLE (sample, step) {
        SW_TRY(check_sample(step, input, limit, indices, sample->length * each, sample->index));
        indices += sample->length * each;
    }
    return SW_OK;
}

sw_status sw_batch_take(sw_step *step, const void *const *inputs)
{
    const sw_trainer *trainer = step->trainer;
    const sw_graph *graph = trainer->job.graph;
    const sw_selection *selection = &graph->selection;
    const bool *fed = fed_in(trainer, step->routine);
    int64_t count =
        sw_job_packs(&trainer->job) ? count_own_positions(step) : sw_length(own_padded_samples(step));
    EACH_OWN_SAMPLE (sample, step) /* the caller's number was an estimate */
        sample->n_targets = 0;
    memset(step->data.counts, 0, sizeof step->data.counts);
    if (count == 0)
        return SW_OK;

    size_t n_given = selection->targets ? (size_t)selection->selected_targets->ordinal : graph->inputs.n;
    for (size_t i = 0; i < n_given; i++) {
        const sw_value *input = graph->inputs.at[i];
        if (!fed[i])
            continue;
        SW_TRY(check_input(step, input, input->limit, inputs));
        memcpy(step->data.inputs[i], inputs[i], (size_t)(count * sw_value_n_elements(input)) * sizeof(float));
    }
    if (selection->targets && fed[n_given]) {
        SW_TRY(check_input(step, selection->targets, selection->selected_targets->limit, inputs));
        select_targets(step, inputs[selection->targets->ordinal]);
    }
    for (int t = 0; step->routine == SW_TRAIN && graph->loss.n_terms > 1 && t < graph->loss.n_terms; t++)
        step->data.counts[t] = (double)sw_term_count(&graph->loss.terms[t], inputs, count);
    return SW_OK;
}

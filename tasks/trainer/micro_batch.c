#include "tasks/trainer/micro_batch.h"

#include "codelets/accelerator/kernels/attention_arguments.h"
#include "tasks/plan/accelerator_scratch.h"

#include <stdlib.h>

bool sw_packed_batch_create(const sw_job *job, sw_packed_batch *batch)
{
    batch->samples = calloc((size_t)job->batch, sizeof *batch->samples);
    batch->bins = calloc((size_t)sw_job_n_shares(job), sizeof *batch->bins);
    return batch->samples && batch->bins;
}

void sw_packed_batch_free(sw_packed_batch *batch)
{
    free(batch->samples);
    free(batch->bins);
}

bool sw_micro_batch_create(const sw_job *job, const sw_plan *plan, sw_micro_batch *m)
{
    for (int selected = 0; selected < 2; selected++)
        m->cuts[selected] = calloc((size_t)plan->tilings[selected].n_tiles + 1, sizeof(int64_t));
    m->n_positions = calloc((size_t)sw_job_n_shares(job), sizeof *m->n_positions);
    bool needs_spans = job->device->driver && sw_job_packs(job);
    if (needs_spans)
        m->spans = calloc((size_t)sw_plan_packed_tile(job, plan).most_samples + 1, sizeof *m->spans);
    return m->cuts[false] && m->cuts[true] && m->n_positions && (m->spans || !needs_spans);
}

void sw_micro_batch_free(sw_micro_batch *m)
{
    free(m->cuts[false]);
    free(m->cuts[true]);
    free(m->n_positions);
    free(m->spans);
}

/* ---- Filling the tiles ---- */

/* The positions from the micro-batch's start that together cost this much. */
static int64_t positions_for(const sw_micro_batch *m, const sw_packing *packing, double cost)
{
    int64_t positions = 0;
    for (const sw_packed_sample *sample = m->samples; sample < m->samples + m->n_samples; sample++) {
        double each = sw_position_cost(packing, sample->length);
        if (cost < each * (double)sample->length)
            return positions + (int64_t)(cost / each);
        cost -= each * (double)sample->length;
        positions += sample->length;
    }
    return positions;
}

/* Tiles get equal costs, as far as each has the room. A cut may fall inside a sample. */
static void cut_positions(sw_micro_batch *m, const sw_packing *packing, sw_tiling tiling, int64_t n_positions)
{
    int64_t *cuts = m->cuts[false];
    double cost = 0;
    for (const sw_packed_sample *sample = m->samples; sample < m->samples + m->n_samples; sample++)
        cost += sw_position_cost(packing, sample->length) * (double)sample->length;
    for (int64_t t = 1; t <= tiling.n_tiles; t++) {
        int64_t wanted = positions_for(m, packing, cost * (double)t / (double)tiling.n_tiles);
        int64_t least = sw_max(cuts[t - 1], n_positions - (tiling.n_tiles - t) * tiling.tile_size);
        cuts[t] = sw_min(sw_max(wanted, least), cuts[t - 1] + tiling.tile_size);
    }
}

/* Each tile of targets reads the whole head, so they fill as few as will keep all workers busy. */
static void cut_targets(sw_micro_batch *m, sw_tiling tiling, int64_t n_side_by_side, int64_t n_targets)
{
    int64_t n_used = sw_round_up(sw_max(1, sw_ceil_div(n_targets, tiling.tile_size)), n_side_by_side);
    for (int64_t t = 0; t < tiling.n_tiles; t++)
        m->cuts[true][t + 1] = t < n_used ? sw_part(n_targets, n_used, t).end : n_targets;
}

void sw_micro_batch_fill(sw_micro_batch *m, const sw_job *job, const sw_plan *plan,
                         const sw_packed_batch *batch, int share, sw_batch_cursor *cursor)
{
    int64_t index = cursor->micro_batch++, n_targets = 0;
    *m = (sw_micro_batch){index == 0,
                          index == batch->n_micro_batches - 1,
                          index,
                          batch->samples,
                          m->spans,
                          .first_input = {cursor->input[false], cursor->input[true]},
                          .cuts = {m->cuts[false], m->cuts[true]},
                          .n_positions = m->n_positions};
    memset(m->n_positions, 0, (size_t)sw_job_n_shares(job) * sizeof *m->n_positions);
    while (cursor->sample < batch->n_samples && batch->samples[cursor->sample].micro_batch == index) {
        const sw_packed_sample *s = &batch->samples[cursor->sample++];
        if (s->share == share && m->spans)
            m->spans[m->n_samples] = (sw_sample_span){m->n_positions[share], s->length, s->index};
        m->n_positions[s->share] += s->length;
        if (s->share == share) {
            m->samples = m->n_samples++ ? m->samples : s;
            n_targets += s->n_targets;
        }
    }
    cursor->input[false] += m->n_positions[share];
    cursor->input[true] += n_targets;
    if (plan->tilings[false].n_tiles == 0)
        return;
    cut_positions(m, &job->packing, plan->tilings[false], m->n_positions[share]);
    cut_targets(m, plan->tilings[true], plan->tilings[false].n_tiles, n_targets);
}

/* ---- From the plan to this micro-batch ---- */

int64_t sw_positions_before(const sw_micro_batch *m, const sw_plan *plan, bool selected, int64_t place)
{
    int64_t size = plan->tilings[selected].tile_size, within = place % size;
    const int64_t *cut = m->cuts[selected] + place / size;
    return within ? cut[0] + within * (cut[1] - cut[0]) / size : cut[0];
}

size_t sw_micro_batch_messages(const sw_micro_batch *m, const sw_job *job, const sw_plan *plan, int rank,
                               const sw_task *task, sw_message *messages)
{
    size_t n = 0;
    for (size_t i = 0; i < task->n_messages; i++) {
        sw_message message = task->messages[i];
        if (message.sized_by != SW_FIXED_SIZE && m->n_positions) {
            int share =
                sw_job_share_index(job, message.sized_by == SW_BY_OWN_POSITIONS ? rank : message.peer);
            int64_t room = sw_job_packs(job) ? sw_packing_capacity(job, &plan->choice, share)
                                             : sw_job_room(job, &plan->choice, share);
            message.bytes = message.bytes / room * m->n_positions[share];
        }
        if (message.bytes > 0 && sw_takes_place((sw_when)message.when, m->is_first, m->is_last))
            messages[n++] = message;
    }
    return n;
}

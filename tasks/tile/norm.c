/* Adds what the whole job shares in a step: the counts of a loss's terms, and the ranks' reports. */
#include "tasks/tile/gradients.h"

#include "tasks/program/step_codelets.h"

static sw_view report_view(const sw_tiler *t, sw_mode mode)
{
    return sw_record_view(t->tiled->report, 0, sw_report_bytes(t->job), mode);
}

/* Returns every rank's record, in the order of the ranks' places in the mesh. */
static sw_view gather_from_all(sw_tiler *t, sw_tag tag, sw_view own)
{
    const sw_process_group *all = &t->sharding->groups[sw_grid_all_dims(&t->job->grid)];
    if (all->peers.size == 1)
        return sw_with_mode(own, SW_READS);
    sw_view records = sw_new_view(t->work, own.dtype, own.count * all->peers.size, SW_POOL_STATE);
    sw_payload payload = sw_even_payload(all, sw_all_members(all), records, tag.when);
    payload.own = own;
    sw_add_payload(t, payload);
    sw_add_collective(t, SW_ALL_GATHER, tag, 0);
    return sw_with_mode(records, SW_READS);
}

/* The gradients of several terms mix, so each must be divided by its count from the start. The counts depend
 * on the batch alone, so they travel during the forward pass, and only the backward pass waits for them. */
static void add_term_counts(sw_tiler *t)
{
    sw_tag tag = {SW_NORM, SW_NO_UNIT, SW_CHAIN_SHARDS, .when = SW_IN_FIRST};
    int64_t bytes = t->job->graph->loss.n_terms * (int64_t)sizeof(double);
    sw_view own = sw_new_record(t->work, bytes);
    SW_ADD_FLAT(t->work, tag, &sw_own_counts_codelet, t->job, own);
    sw_view all = gather_from_all(t, tag, own), totals = sw_new_record(t->work, bytes);
    SW_ADD_FLAT(t->work, tag, &sw_sum_counts_codelet, t->job, totals, all);
    sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SHARDS);
    t->term_counts = totals.buffer;
}

void sw_add_beginning(sw_tiler *t)
{
    sw_tag tag = {SW_FORWARD, t->schedule->visits.at[0].unit, SW_TILE_CHAINS, .when = SW_IN_FIRST};
    SW_ADD_FLAT(t->work, tag, &sw_zero_codelet, NULL, report_view(t, SW_WRITES));
    if (t->program->training && t->job->graph->loss.n_terms > 1)
        add_term_counts(t);
}

/* Every rank gets every report and adds them in the same order, so all come to the same decision. */
void sw_add_norm(sw_tiler *t)
{
    sw_work *work = t->work;
    sw_tag tag = {SW_NORM, SW_NO_UNIT, .chain = SW_CHAIN_SHARDS};
    sw_add_item(work, SW_WORK_NORM, 0);
    sw_view counters = {0}, decision = {0};
    if (t->program->training) {
        counters = sw_new_view(work, SW_F32, sw_counters_at(t->job->n_groups, false), SW_POOL_STATE);
        t->tiled->counters = counters.buffer;
        work->buffers.at[counters.buffer].is_read_at_launch = true;
        work->buffers.at[t->tiled->decision].is_read_at_launch = true;
        decision = sw_record_view(t->tiled->decision, 0, sizeof(sw_decision), SW_UPDATES);
    }
    for (size_t b = 0; b < t->sharding->blocks.n; b++) {
        sw_buffer_id squares = t->gradients->blocks[b].squares;
        if (!squares)
            continue;
        SW_ADD_FLAT(work, tag, &sw_report_squares_codelet, NULL, report_view(t, SW_UPDATES),
                    sw_record_view(squares, 0, sizeof(double), SW_READS));
        sw_add_item(work, SW_WORK_HOLD_TASK, SW_CHAIN_SHARDS);
    }
    SW_ADD_FLAT(work, tag, &sw_report_codelet, NULL, report_view(t, SW_UPDATES));
    sw_view reports = gather_from_all(t, tag, report_view(t, SW_READS));
    SW_ADD_FLAT(work, tag, &sw_decision_codelet, t->job, decision, reports,
                sw_with_mode(counters, SW_UPDATES));
}

#include "tasks/plan/accelerator_scratch.h"

sw_packed_tile sw_plan_packed_tile(const sw_job *job, const sw_plan *plan)
{
    int64_t room = sw_tiling_room(&plan->tilings[false]);
    return (sw_packed_tile){.padded_length = job->graph->packed_length,
                            .room = room,
                            .is_whole = plan->tilings[false].n_tiles == 1,
                            .most_samples = sw_min(room, sw_min(job->batch, job->packing.most_samples))};
}

static int64_t after(int64_t offset, int64_t bytes)
{
    return sw_round_up(offset + bytes, SW_DEVICE_ALIGNMENT);
}

sw_accelerator_scratch sw_plan_accelerator_scratch(const sw_job *job, const sw_plan *plan)
{
    sw_packed_tile tile = sw_plan_packed_tile(job, plan);
    sw_accelerator_scratch scratch = {.samples = after(0, plan->scratch_bytes)};
    scratch.numbers = after(scratch.samples, tile.most_samples * (int64_t)sizeof(sw_sample_span));
    scratch.attention = after(scratch.numbers, tile.room * (int64_t)sizeof(int64_t));
    scratch.attention_room = sw_plan_attention_room(job, plan);
    scratch.bytes =
        after(scratch.attention, scratch.attention_room.mask_bytes + scratch.attention_room.work_bytes);
    return scratch;
}

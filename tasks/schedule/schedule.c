#include "tasks/schedule/schedule.h"

#include <stdlib.h>

static bool has_work(const sw_step_schedule *s, sw_action_kind kind, int64_t visit)
{
    if (kind >= SW_DO_BEGIN)
        return kind != SW_DO_UPDATE || s->trains;
    if (visit < 0 || visit >= (int64_t)s->visits.n)
        return false;
    if (kind == SW_DO_FORWARD)
        return sw_length(s->visits.at[visit].forward) > 0;
    if (kind == SW_DO_BACKWARD || kind == SW_DO_REDUCE_SCATTER || kind == SW_DO_ACCUMULATE)
        return sw_length(s->visits.at[visit].backward) > 0;
    return true;
}

void sw_schedule_add(sw_step_schedule *s, sw_action_kind kind, int64_t visit, sw_when when)
{
    if (has_work(s, kind, visit) && !SW_PUSH(s->actions, (sw_action){kind, visit, when}))
        s->out_of_memory = true;
}

sw_status sw_schedule_step(const sw_job *job, const sw_choice *choice, const sw_program *program,
                           const sw_sharding *sharding, sw_step_schedule *s)
{
    *s = (sw_step_schedule){.graph = job->graph,
                            .program = program,
                            .trains = program->training,
                            .repeats = sw_job_repeats(job, choice)};
    if (!sw_find_visits(job, program, sharding, s))
        return sw_fail_memory("the schedule");
    sw_schedule_add(s, SW_DO_BEGIN, 0, SW_IN_FIRST);
    sw_schedule_fsdp(s, choice);
    sw_schedule_add(s, SW_DO_NORM, 0, SW_IN_EVERY);
    sw_schedule_add(s, SW_DO_UPDATE, 0, SW_IN_EVERY);
    return s->out_of_memory ? sw_fail_memory("the schedule") : SW_OK;
}

sw_status sw_schedule_publishing(sw_step_schedule *s)
{
    *s = (sw_step_schedule){0};
    sw_schedule_add(s, SW_DO_PUBLISH, 0, SW_IN_EVERY);
    return s->out_of_memory ? sw_fail_memory("the schedule") : SW_OK;
}

void sw_step_schedule_free(sw_step_schedule *s)
{
    free(s->visits.at);
    free(s->flats.at);
    free(s->actions.at);
    *s = (sw_step_schedule){0};
}

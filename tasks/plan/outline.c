/* Finds where a program needs which weights, and where it is done with which gradients. */
#include "tasks/plan/planner.h"

#include <stdlib.h>

sw_range sw_stage_rows(const sw_program_op *op, sw_tensor_type type)
{
    return sw_length(op->slab) ? op->slab : (sw_range){0, type.rows};
}

sw_range sw_buckets_of(const sw_sharding *sharding, int64_t parameter, sw_range rows)
{
    const sw_placement *placement = &sharding->placements[parameter];
    sw_range span = sw_span_of_rows(placement, rows), buckets = placement->buckets;
    while (sharding->buckets.at[buckets.begin].span.end <= span.begin)
        buckets.begin++;
    while (sharding->buckets.at[buckets.end - 1].span.begin >= span.end)
        buckets.end--;
    return buckets;
}

sw_range sw_buckets_in_role(const sw_planner *p, const sw_program_op *op, const sw_operand *operand,
                            sw_role role)
{
    sw_tensor_type type = sw_type_of(p->program, operand->tensor);
    return type.role == role ? sw_buckets_of(p->sharding, type.parameter, sw_stage_rows(op, type))
                             : (sw_range){0};
}

/* Numbers the units so that neighbours that together fit in one collective have the same number. */
static void group_units(const sw_planner *p, int64_t *groups)
{
    SW_EACH (bucket, p->sharding->buckets)
        groups[bucket->bank->unit] += bucket->even_elements * sw_dtype_bytes(p->job->compute_type);
    int64_t group = 0, bytes = 0;
    for (size_t unit = 0; unit < p->job->graph->units.n; unit++) {
        if (bytes + groups[unit] > p->job->config->collective_bytes) {
            group++;
            bytes = 0;
        }
        bytes += groups[unit];
        groups[unit] = group;
    }
}

static bool find_spans(sw_planner *p, const int64_t *groups, int64_t *seen)
{
    sw_outline *outline = &p->outline;
    for (int64_t s = 0; s < (int64_t)p->program->ops.n; s++) {
        const sw_program_op *op = &p->program->ops.at[s];
        int64_t n_buckets = (int64_t)outline->buckets.n;
        if ((s == 0 || groups[op->origin.unit] != groups[op[-1].origin.unit]) &&
            !SW_PUSH(outline->spans, (sw_span){{s, s}, .buckets = {n_buckets, n_buckets}}))
            return false;
        int64_t mark = (int64_t)outline->spans.n;
        SW_EACH_OPERAND (operand, op) {
            sw_range buckets =
                sw_is_remote_lookup(p, op) ? (sw_range){0} : sw_buckets_in_role(p, op, operand, SW_WEIGHT);
            for (int64_t b = buckets.begin; b < buckets.end; seen[b++] = mark)
                if (seen[b] != mark && !SW_PUSH(outline->buckets, b))
                    return false;
        }
        outline->spans.at[mark - 1].looks_up |= sw_is_remote_lookup(p, op);
        outline->spans.at[mark - 1].ops.end = s + 1;
        outline->spans.at[mark - 1].buckets.end = (int64_t)outline->buckets.n;
    }
    return true;
}

/* By visits to units, not by spans: how sums are grouped must not depend on the size of collectives. */
static bool find_completions(sw_planner *p, int64_t *seen)
{
    sw_outline *outline = &p->outline;
    int64_t mark = -1;
    for (int64_t s = (int64_t)p->program->ops.n; s-- > 0;) {
        const sw_program_op *op = &p->program->ops.at[s];
        outline->completed[s].begin = (int64_t)outline->gradients.n;
        SW_EACH_OPERAND (operand, op) {
            sw_range buckets = sw_buckets_in_role(p, op, operand, SW_GRADIENT);
            for (int64_t b = buckets.begin; b < buckets.end; seen[b++] = mark) {
                outline->last_gradient_op[b] = sw_max(outline->last_gradient_op[b], s);
                if (seen[b] != mark && !SW_PUSH(outline->gradients, b))
                    return false;
            }
        }
        outline->completed[s].end = (int64_t)outline->gradients.n;
        mark -= s > 0 && op[-1].origin.visit != op->origin.visit;
    }
    return true;
}

bool sw_outline_build(sw_planner *p)
{
    size_t n_buckets = p->sharding->buckets.n + 1;
    int64_t *groups = calloc(p->job->graph->units.n, sizeof *groups), *seen = calloc(n_buckets, sizeof *seen);
    p->outline.completed = calloc(p->program->ops.n, sizeof(sw_range));
    p->outline.last_gradient_op = calloc(n_buckets, sizeof(int64_t));
    bool built = groups && seen && p->outline.completed && p->outline.last_gradient_op;
    if (built)
        group_units(p, groups);
    built = built && find_spans(p, groups, seen) && find_completions(p, seen);
    free(groups);
    free(seen);
    return built;
}

void sw_outline_free(sw_outline *outline)
{
    free(outline->spans.at);
    free(outline->buckets.at);
    free(outline->completed);
    free(outline->gradients.at);
    free(outline->last_gradient_op);
}

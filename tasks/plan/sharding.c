#include "tasks/plan/sharding.h"

#include "tasks/program/lower.h"

#include <stdlib.h>

typedef struct usage {
    bool trained;
    bool apart;   /* a table, or used by another unit: it must travel without its neighbours */
    int64_t next; /* parameter in its bank, or NONE */
} usage;

enum { NONE = -1 };

typedef struct builder {
    const sw_job *job;
    const sw_graph *graph;
    const sw_program *program;
    sw_sharding *sharding;
    usage *usages;
    SW_LIST(sw_range) members; /* of each bank: its first parameter and its last */
} builder;

static void find_usages(builder *b)
{
    SW_EACH (op, b->program->ops)
        SW_EACH_OPERAND (operand, op) {
            sw_tensor_type type = sw_type_of(b->program, operand->tensor);
            if (type.role != SW_WEIGHT && type.role != SW_GRADIENT)
                continue;
            usage *parameter = &b->usages[type.parameter];
            parameter->trained |= type.role == SW_GRADIENT;
            parameter->apart |= op->codelet->flags & SW_INDEXED ||
                                op->origin.unit != b->graph->parameters.at[type.parameter]->unit;
        }
}

static sw_dims replicated_over(const sw_job *job, int64_t parameter)
{
    return (job->divided[parameter] ? job->batch_dims : sw_grid_all_dims(&job->grid)) &
           ~job->sharded_over[parameter];
}

/* Trainable and frozen parameters have banks of their own, so that optimizer state is spread evenly too. */
static size_t find_bank(const builder *b, const sw_value *parameter)
{
    const usage *wanted = &b->usages[parameter->ordinal];
    for (size_t i = b->members.n; !wanted->apart && i-- > 0;) {
        const sw_bank *bank = &b->sharding->banks.at[i];
        if (bank->unit == parameter->unit && bank->trainable == wanted->trained &&
            bank->owners.dims == b->job->sharded_over[parameter->ordinal] &&
            bank->replicas.dims == replicated_over(b->job, parameter->ordinal) &&
            !b->usages[b->members.at[i].begin].apart)
            return i;
    }
    return b->members.n;
}

static bool place(builder *b, const sw_value *parameter, int rank)
{
    const sw_grid *grid = &b->job->grid;
    sw_dims dims = b->job->sharded_over[parameter->ordinal];
    int64_t p = parameter->ordinal, size = sw_value_n_elements(parameter);
    size_t index = find_bank(b, parameter);
    if (index == b->members.n &&
        !(SW_PUSH(b->members, (sw_range){p, p}) &&
          SW_PUSH(b->sharding->banks,
                  (sw_bank){parameter->unit, b->usages[p].trained, .owners = sw_grid_peers(grid, dims, rank),
                            .replicas = sw_grid_peers(grid, replicated_over(b->job, p), rank)})))
        return false;
    b->usages[b->members.at[index].end].next = p;
    b->usages[p].next = NONE;
    b->members.at[index].end = p;
    sw_bank *bank = &b->sharding->banks.at[index];
    sw_placement *placement = &b->sharding->placements[p];
    int64_t width = size / sw_value_rows(parameter);
    *placement = (sw_placement){index, {bank->size, bank->size + size}, sw_whole_stripe(size),
                                width, .even_elements = size,           .even_width = width};
    if (b->job->divided[p]) {
        placement->stripe = parameter->stripe;
        placement->even_elements = parameter->even_elements;
        placement->even_width = parameter->split.axis == 0
                                    ? width
                                    : sw_max(1, parameter->even_elements / sw_value_rows(parameter));
    }
    bank->size += size;
    return true;
}

/* The boundary between rows that is nearest to `at`. Moves *member on to the parameter that holds it. */
static int64_t nearest_row(const builder *b, int64_t *member, int64_t at)
{
    while (b->sharding->placements[*member].span.end < at)
        *member = b->usages[*member].next;
    const sw_placement *placement = &b->sharding->placements[*member];
    int64_t width = placement->width;
    return placement->span.begin + (at - placement->span.begin + width / 2) / width * width;
}

static bool cut_between_owners(const builder *b, sw_bank *bank, int64_t member)
{
    size_t n = (size_t)bank->owners.size;
    double *weights = b->job->shard_weights ? calloc(n, sizeof *weights) : NULL, sum = 0;
    bank->cuts = weights || !b->job->shard_weights ? calloc(n + 1, sizeof *bank->cuts) : NULL;
    if (weights) /* replicas hold the same rows, so the one with least room decides */
        sw_least_along(&b->job->grid, bank->owners.dims, b->job->shard_weights, weights);
    for (size_t i = 0; weights && i < n; i++)
        sum += weights[i];
    if (bank->cuts)
        sw_apportion(bank->size, sum > 0 ? weights : NULL, bank->owners.size, bank->cuts);
    free(weights);
    if (!bank->cuts)
        return false;
    for (int i = 0; i <= bank->owners.size; i++)
        bank->cuts[i] = nearest_row(b, &member, bank->cuts[i]);
    return true;
}

static void extend(sw_range *range, size_t index)
{
    *range = (sw_range){sw_length(*range) ? range->begin : (int64_t)index, (int64_t)index + 1};
}

static bool add_block(builder *b, sw_bucket *bucket, sw_range span, int64_t member)
{
    sw_sharding *s = b->sharding;
    if (sw_length(span) == 0)
        return true;
    extend(&bucket->blocks, s->blocks.n);
    for (; member != NONE && s->placements[member].span.begin < span.end; member = b->usages[member].next) {
        sw_placement *placement = &s->placements[member];
        sw_range common = sw_overlap(span, placement->span);
        if (sw_length(common) == 0)
            continue;
        extend(&placement->buckets, s->buckets.n);
        extend(&placement->pieces, s->pieces.n);
        extend(&bucket->pieces, s->pieces.n);
        if (!SW_PUSH(s->pieces,
                     (sw_piece){member, (int64_t)s->blocks.n, common, sw_rows_of_span(placement, common)}))
            return false;
    }
    return SW_PUSH(s->blocks,
                   (sw_block){(int64_t)s->buckets.n, span, sw_length(sw_overlap(span, bucket->own)) > 0});
}

/* Blocks are cut for the workers at the same places on every rank, and then at the ends of this rank's shard.
 * So what a sender has of an owner's rows in one block is exactly one block of that owner's. */
static bool add_bucket(builder *b, const sw_bank *bank, sw_range span, int64_t even_elements,
                       int64_t first_member)
{
    sw_bucket bucket = {bank, span, sw_owned_by(bank, bank->owners.index, span),
                        .even_elements = even_elements};
    int64_t parts = sw_max(1, sw_min(b->job->tiles, sw_length(span) / b->job->grain.block_elements));
    int64_t member = first_member, begin = span.begin;
    for (int64_t i = 0; i < parts; i++) {
        int64_t end = nearest_row(b, &member, span.begin + sw_part(sw_length(span), parts, i).end);
        int64_t cuts[] = {begin, sw_min(sw_max(begin, bucket.own.begin), end),
                          sw_min(sw_max(begin, bucket.own.end), end), end};
        for (size_t c = 0; c + 1 < SW_COUNT(cuts); c++)
            if (!add_block(b, &bucket, (sw_range){cuts[c], cuts[c + 1]}, first_member))
                return false;
        begin = end;
    }
    return SW_PUSH(b->sharding->buckets, bucket);
}

/* A bucket ends before a slab that would overfill it, unless one of the two is too small to travel alone. */
static bool cut_into_buckets(builder *b, const sw_bank *bank, int64_t member)
{
    int64_t full = b->job->grain.bucket_elements, first_member = member, filled = 0;
    sw_range span = {0};
    for (; member != NONE; member = b->usages[member].next) {
        const sw_placement *placement = &b->sharding->placements[member];
        int64_t slab_size = sw_type_of(b->program, sw_weight_of(member)).slab_rows * placement->width;
        while (span.end < placement->span.end) {
            int64_t size = sw_min(slab_size, placement->span.end - span.end);
            int64_t even = b->job->divided[member] ? placement->even_elements : size;
            if (filled + even > full && sw_min(filled, even) > full / 16) {
                if (!add_bucket(b, bank, span, filled, first_member))
                    return false;
                span.begin = span.end;
                first_member = member;
                filled = 0;
            }
            span.end += size;
            filled += even;
        }
    }
    return add_bucket(b, bank, span, filled, first_member);
}

static bool build(builder *b, int rank)
{
    find_usages(b);
    SW_EACH (parameter, b->graph->parameters)
        if (!place(b, *parameter, rank))
            return false;
    for (size_t i = 0; i < b->members.n; i++) {
        sw_bank *bank = &b->sharding->banks.at[i];
        if (!cut_between_owners(b, bank, b->members.at[i].begin) ||
            !cut_into_buckets(b, bank, b->members.at[i].begin))
            return false;
    }
    return true;
}

sw_status sw_sharding_build(const sw_job *job, const sw_graph *graph, const sw_program *program, int rank,
                            sw_sharding *sharding)
{
    size_t n = job->graph->parameters.n + 1;
    *sharding = (sw_sharding){.placements = calloc(n, sizeof(sw_placement))};
    builder b = {job, graph, program, sharding, .usages = calloc(n, sizeof(usage))};
    bool built = sharding->placements && b.usages && build(&b, rank);
    free(b.usages);
    free(b.members.at);
    return built ? SW_OK : sw_fail_memory("the sharding");
}

sw_range sw_own_blocks(const sw_sharding *sharding, const sw_bucket *bucket)
{
    sw_range own = {0};
    for (int64_t block = bucket->blocks.begin; block < bucket->blocks.end; block++)
        if (sharding->blocks.at[block].own)
            extend(&own, (size_t)block);
    return own;
}

void sw_sharding_free(sw_sharding *sharding)
{
    SW_EACH (bank, sharding->banks)
        free(bank->cuts);
    free(sharding->banks.at);
    free(sharding->buckets.at);
    free(sharding->blocks.at);
    free(sharding->pieces.at);
    free(sharding->placements);
    *sharding = (sw_sharding){0};
}

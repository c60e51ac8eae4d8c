/* Joins parameters into flat parameters, and cuts those into buckets, blocks and pieces. */
#include "tasks/place/storage.h"

#include "base/random.h"
#include "tasks/place/cuts.h"
#include "tasks/program/lower.h"

#include <stdlib.h>

enum { NONE = -1 };

/* A run links the parameters of a unit that could share a flat parameter, in the graph's order. */
typedef struct run {
    int64_t first, last;
    int64_t previous; /* The unit's run before this one that can take more parameters. */
    int64_t widest;   /* The most elements in a row of any of its parameters. */
} run;

typedef struct placer {
    const sw_job *job;
    const sw_program *program;
    sw_sharding *sharding;
    sw_usage *usages; /* This and the next are indexed by parameter. */
    int64_t *next;
    run *runs;
    int64_t n_runs, n_members;
    int64_t *latest_runs; /* These are indexed by unit. */
} placer;

static int64_t slab_elements(const placer *p, int64_t parameter)
{
    return sw_type_of(p->program, sw_weight_of(parameter)).slab_rows *
           p->sharding->parameters[parameter].width;
}

/* ---- Runs ---- */

static void describe(placer *p, const sw_choice *choice, const sw_value *parameter)
{
    int64_t size = sw_value_n_elements(parameter), index = parameter->ordinal;
    p->sharding->parameters[index] = (sw_placed_parameter){
        sw_choose_storage(p->job, choice, p->sharding->groups, parameter, &p->usages[index]),
        .elements = {0, size}, .stripe = p->job->divided[index] ? parameter->stripe : sw_whole_stripe(size),
        .width = size / sw_value_rows(parameter)};
}

/* A table, or a parameter that another unit uses, travels without its neighbours. */
static bool stands_apart(const placer *p, int64_t parameter)
{
    const sw_usage *usage = &p->usages[parameter];
    return usage->is_shared || usage->is_looked_up ||
           (!p->job->divided[parameter] && slab_elements(p, parameter) < usage->even_elements);
}

/* Aligned shards can be equal without much padding only if the narrower rows divide the wider ones. */
static bool can_join(const placer *p, const run *r, int64_t parameter, int64_t width)
{
    const sw_storage *storage = &p->sharding->parameters[parameter].storage;
    if (!sw_storage_equal(&p->sharding->parameters[r->first].storage, storage))
        return false;
    return !p->job->grain.is_for_accelerators || storage->owners->peers.size == 1 ||
           width % sw_max(1, r->widest) == 0 || r->widest % width == 0;
}

/* Of the runs that could take a parameter, the one with the narrowest rows does, as it is the cheapest to
 * pad. */
static void join_run(placer *p, int64_t parameter, int32_t unit)
{
    const sw_usage *usage = &p->usages[parameter];
    int64_t width = sw_max(1, usage->even_elements / sw_max(1, usage->even_rows));
    bool apart = stands_apart(p, parameter);
    run *best = NULL;
    p->next[parameter] = NONE;
    for (int64_t i = apart ? NONE : p->latest_runs[unit]; i != NONE; i = p->runs[i].previous)
        if (can_join(p, &p->runs[i], parameter, width) && (!best || p->runs[i].widest < best->widest))
            best = &p->runs[i];
    if (best) {
        p->next[best->last] = parameter;
        best->last = parameter;
        best->widest = sw_max(best->widest, width);
        return;
    }
    p->runs[p->n_runs] = (run){parameter, parameter, p->latest_runs[unit], width};
    p->latest_runs[unit] = apart ? p->latest_runs[unit] : p->n_runs;
    p->n_runs++;
}

/* ---- Buckets, blocks and pieces ---- */

static void extend(sw_range *range, size_t index)
{
    *range = (sw_range){sw_length(*range) ? range->begin : (int64_t)index, (int64_t)index + 1};
}

static bool add_block(sw_sharding *s, sw_bucket *bucket, sw_range elements)
{
    if (sw_length(elements) == 0)
        return true;
    extend(&bucket->blocks, s->blocks.n);
    for (int64_t i = 0; i < bucket->flat->n_members; i++) {
        sw_placed_parameter *member = bucket->flat->members[i];
        sw_range common = sw_overlap(elements, member->elements);
        if (sw_length(common) == 0)
            continue;
        extend(&member->buckets, s->buckets.n);
        extend(&member->pieces, s->pieces.n);
        extend(&bucket->pieces, s->pieces.n);
        if (!SW_PUSH(s->pieces, (sw_piece){member - s->parameters, (int64_t)s->blocks.n, common,
                                           sw_rows_of_elements(member, common)}))
            return false;
    }
    return SW_PUSH(s->blocks, (sw_block){(int64_t)s->buckets.n, elements,
                                         sw_length(sw_overlap(elements, bucket->own)) > 0});
}

static bool add_bucket(const placer *p, sw_flat_parameter *flat, sw_range elements, int64_t even_elements)
{
    sw_bucket bucket = {flat, elements, sw_owned_by(flat, flat->storage->owners->peers.index, elements),
                        .even_elements = even_elements};
    sw_range own = sw_length(bucket.own) ? bucket.own : (sw_range){elements.end, elements.end};
    if (!add_block(p->sharding, &bucket, (sw_range){elements.begin, own.begin}) ||
        !add_block(p->sharding, &bucket, own) ||
        !add_block(p->sharding, &bucket, (sw_range){own.end, elements.end}))
        return false;
    extend(&flat->buckets, p->sharding->buckets.n);
    return SW_PUSH(p->sharding->buckets, bucket);
}

/* A bucket ends before what would overfill it, unless one of the two is too small to travel alone. */
static bool overfills(const placer *p, int64_t filled, int64_t added)
{
    int64_t full = p->job->grain.bucket_elements;
    return filled + added > full && sw_min(filled, added) > full / 16;
}

static bool add_buckets(const placer *p, sw_flat_parameter *flat, int64_t even_elements)
{
    int64_t first = flat->members[0] - p->sharding->parameters, slab = slab_elements(p, first);
    if (flat->n_members > 1 || p->job->divided[first] || slab == flat->size) {
        flat->equal_shard_elements = flat->is_aligned ? sw_find_equal_shards(flat) : 0;
        return add_bucket(p, flat, (sw_range){0, flat->size}, even_elements);
    }
    sw_range elements = {0};
    for (int64_t size; elements.end < flat->size; elements.end += size) {
        size = sw_min(slab, flat->size - elements.end);
        if (!overfills(p, sw_length(elements), size))
            continue;
        if (!add_bucket(p, flat, elements, sw_length(elements)))
            return false;
        elements.begin = elements.end;
    }
    return add_bucket(p, flat, elements, sw_length(elements));
}

/* ---- Flat parameters ---- */

static void lay_end_to_end(sw_flat_parameter *flat)
{
    if (flat->is_aligned)
        sw_order_members(flat);
    for (int64_t i = 0; i < flat->n_members; i++) {
        sw_placed_parameter *member = flat->members[i];
        member->flat = flat;
        member->elements = (sw_range){flat->size, flat->size + sw_length(member->elements)};
        flat->size = member->elements.end;
    }
}

/* Takes parameters from *member on, until a bucket is full, and leaves *member at the next one. */
static bool add_flat(placer *p, int64_t *member)
{
    sw_sharding *s = p->sharding;
    const sw_value *first = p->job->graph->parameters.at[*member];
    sw_flat_parameter *flat = &s->flats.at[s->flats.n++];
    *flat = (sw_flat_parameter){&s->parameters[*member].storage, first->unit,
                                .members = s->members + p->n_members,
                                .rounding = sw_random_unit(sw_random_named(0, sw_value_name(first)), 0),
                                .is_aligned = p->job->grain.is_for_accelerators};
    int64_t filled = 0;
    do {
        s->members[p->n_members++] = &s->parameters[*member];
        flat->n_members++;
        filled += p->usages[*member].even_elements;
        *member = p->next[*member];
    } while (*member != NONE && !overfills(p, filled, p->usages[*member].even_elements));
    lay_end_to_end(flat);
    return add_buckets(p, flat, filled);
}

static bool place_all(placer *p, const sw_graph *graph, const sw_choice *choice)
{
    sw_find_usages(p->job, graph, p->program, p->usages);
    for (size_t unit = 0; unit < p->job->graph->units.n; unit++)
        p->latest_runs[unit] = NONE;
    SW_EACH (parameter, graph->parameters) {
        describe(p, choice, *parameter);
        join_run(p, (*parameter)->ordinal, (*parameter)->unit);
    }
    for (int64_t i = 0; i < p->n_runs; i++)
        for (int64_t member = p->runs[i].first; member != NONE;)
            if (!add_flat(p, &member))
                return false;
    return true;
}

sw_status sw_place_parameters(const sw_job *job, const sw_graph *graph, const sw_program *program, int rank,
                              const sw_choice *choice, sw_sharding *sharding)
{
    size_t n = job->graph->parameters.n + 1;
    *sharding = (sw_sharding){.groups = sw_process_groups_create(job, rank),
                              .parameters = calloc(n, sizeof(sw_placed_parameter)),
                              .members = calloc(n, sizeof(sw_placed_parameter *)),
                              .flats = {calloc(n, sizeof(sw_flat_parameter)), 0, n}};
    placer p = {job,
                program,
                sharding,
                .usages = calloc(n, sizeof(sw_usage)),
                .next = calloc(n, sizeof(int64_t)),
                .runs = calloc(n, sizeof(run)),
                .latest_runs = calloc(job->graph->units.n + 1, sizeof(int64_t))};
    bool placed = sharding->groups && sharding->parameters && sharding->members && sharding->flats.at &&
                  p.usages && p.next && p.runs && p.latest_runs && place_all(&p, graph, choice);
    free(p.usages);
    free(p.next);
    free(p.runs);
    free(p.latest_runs);
    return placed ? SW_OK : sw_fail_memory("the sharding");
}

void sw_sharding_free(sw_sharding *sharding)
{
    sw_process_groups_destroy(sharding->groups);
    free(sharding->parameters);
    free(sharding->members);
    free(sharding->flats.at);
    free(sharding->buckets.at);
    free(sharding->blocks.at);
    free(sharding->pieces.at);
    *sharding = (sw_sharding){0};
}

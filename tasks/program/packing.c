#include "tasks/program/packing.h"

#include "tasks/program/lower.h"

#include <math.h>
#include <stdlib.h>

enum { UNDEALT = -1, MOST_SWAPS = 16 };

/* A micro-batch counts as full once this many samples have found no room in it. If it looked at all that are
 * left, the time to partition a batch would grow with the square of its size. */
enum { MOST_PASSED_OVER = 1024 };

/* The share of a micro-batch's time that a swap of two samples must save. */
static const double LEAST_GAIN = 0.002;

/* Partitioning a batch takes a comparison for each sample and share. This bounds those that planning makes.
 */
static const int64_t MOST_COMPARISONS = 1 << 22;

/* Room is made for this fraction of the expected batches. The others pay for a second micro-batch, which
 * costs a few percent of those steps, where room for the very largest could double the memory. */
static const double FITTING_FRACTION = 0.9;

/* ---- Costs ---- */

/* Every rank must arrive at the same numbers, so they are those of the whole graph on a CPU in fp32. */
static sw_status find_costs(sw_job *job)
{
    sw_packing *packing = &job->packing;
    sw_job nominal = *job;
    nominal.device = &sw_cpu_device;
    nominal.compute_type = SW_F32;
    sw_program program;
    sw_status status = sw_lower(&nominal, job->graph, sw_goals_of(job), &program);
    packing->position_flops = 1;
    SW_EACH (op, program.ops) {
        double rows = (double)op->positions;
        *(op->origin.selected ? &packing->target_flops : &packing->position_flops) += op->flops * rows;
        packing->flops_per_length += op->flops_per_length * rows;
    }
    sw_program_free(&program);
    return status;
}

double sw_position_cost(const sw_packing *packing, int64_t length)
{
    return packing->position_flops + packing->flops_per_length * (double)length;
}

sw_status sw_packing_describe(const sw_packing *packing, int64_t n_samples, const int64_t *lengths,
                              const int64_t *n_targets, sw_packed_sample *samples)
{
    if (n_samples > 0 && !lengths)
        return sw_fail(SW_ERR_ARGUMENT, "the lengths of %lld samples are NULL", (long long)n_samples);
    for (int64_t i = 0; i < n_samples; i++) {
        int64_t length = lengths[i], targets = n_targets ? n_targets[i] : length;
        if (length < 1 || length > packing->longest)
            return sw_fail(SW_ERR_ARGUMENT, "sample %lld has %lld positions, but the trainer takes 1 to %lld",
                           (long long)i, (long long)length, (long long)packing->longest);
        if (targets < 0 || targets > length)
            return sw_fail(SW_ERR_ARGUMENT, "sample %lld has %lld positions, so it cannot have %lld targets",
                           (long long)i, (long long)length, (long long)targets);
        double cost =
            sw_position_cost(packing, length) * (double)length + packing->target_flops * (double)targets;
        samples[i] = (sw_packed_sample){i, length, targets, .cost = cost};
    }
    return SW_OK;
}

/* ---- Partitioning ---- */

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int by_falling_cost(const void *left, const void *right)
{
    const sw_packed_sample *a = left, *b = right;
    return a->cost != b->cost ? (a->cost < b->cost) - (a->cost > b->cost) : compare(a->index, b->index);
}

static int by_place(const void *left, const void *right)
{
    const sw_packed_sample *a = left, *b = right;
    if (a->micro_batch != b->micro_batch)
        return compare(a->micro_batch, b->micro_batch);
    return a->share != b->share ? compare(a->share, b->share) : compare(a->index, b->index);
}

static bool is_sooner(const sw_bin *bin, const sw_bin *other, double cost)
{
    return !other || (bin->cost + cost) * other->speed < (other->cost + cost) * bin->speed;
}

/* Returns the bin that would be done soonest with this much more, among those that may take another sample.
 * It returns NULL if a faster bin would be done sooner but has all its samples: that one should have this
 * sample in a later micro-batch, or every rank would get the same number whatever its speed. */
static sw_bin *soonest(sw_bin *bins, int n_bins, int64_t most_samples, double cost)
{
    sw_bin *open = NULL, *full = NULL;
    for (sw_bin *bin = bins; bin < bins + n_bins; bin++) {
        sw_bin **best = bin->n_samples < most_samples ? &open : &full;
        if (bin->speed > 0 && is_sooner(bin, *best, cost))
            *best = bin;
    }
    return open && full && full->speed > open->speed && is_sooner(full, open, cost) ? NULL : open;
}

static void put_in(sw_bin *bins, sw_packed_sample *sample, int share)
{
    sample->share = share;
    bins[share].n_samples++;
    bins[share].n_positions += sample->length;
    bins[share].cost += sample->cost;
}

static void take_out(sw_bin *bins, const sw_packed_sample *sample)
{
    bins[sample->share].n_samples--;
    bins[sample->share].n_positions -= sample->length;
    bins[sample->share].cost -= sample->cost;
}

/* Moves the samples that have been placed before the others. Both kinds stay in order of falling cost. */
static void move_placed_to_front(sw_packed_sample *samples, int64_t n_samples)
{
    int64_t n_placed = n_samples;
    for (int64_t i = n_samples; i-- > 0;)
        if (samples[i].micro_batch == UNDEALT) {
            sw_packed_sample waiting = samples[i];
            samples[i] = samples[--n_placed];
            samples[n_placed] = waiting;
        }
    qsort(samples, (size_t)n_placed, sizeof *samples, by_falling_cost);
}

/* This is the longest-processing-time rule. Ranks meet in each micro-batch's collectives, so each is balanced
 * by itself, and a sample waits for the next one rather than go to a rank that would then be late. Returns
 * the number of samples placed, which now come first. */
static int64_t fill_micro_batch(int64_t micro_batch, int64_t most_samples, sw_packed_sample *samples,
                                int64_t n_samples, sw_bin *bins, int n_bins)
{
    int64_t n_placed = 0, n_seen = 0;
    for (sw_bin *bin = bins; bin < bins + n_bins; bin++)
        *bin = (sw_bin){bin->capacity, .speed = bin->speed};
    while (n_seen < n_samples && n_seen - n_placed < MOST_PASSED_OVER) {
        sw_packed_sample *sample = &samples[n_seen++];
        sw_bin *bin = soonest(bins, n_bins, most_samples, sample->cost);
        if (!bin || sample->length > bin->capacity - bin->n_positions)
            continue;
        sample->micro_batch = micro_batch;
        put_in(bins, sample, (int)(bin - bins));
        n_placed++;
    }
    move_placed_to_front(samples, n_seen);
    return n_placed;
}

/* When the later of two samples' bins would be done if they changed places; never, if they do not fit. */
static double time_after_swap(const sw_bin *bins, const sw_packed_sample *a, const sw_packed_sample *b)
{
    const sw_bin *of_a = &bins[a->share], *of_b = &bins[b->share];
    if (b->length - a->length > of_a->capacity - of_a->n_positions ||
        a->length - b->length > of_b->capacity - of_b->n_positions)
        return INFINITY;
    return fmax((of_a->cost - a->cost + b->cost) / of_a->speed,
                (of_b->cost - b->cost + a->cost) / of_b->speed);
}

/* Makes the swap that most relieves the bin that is done last, if one is worth it. With a few samples for
 * each rank, the rule above leaves about a percent to gain. */
static bool swap_once(sw_packed_sample *samples, int64_t n_samples, sw_bin *bins, int n_bins)
{
    int latest = 0;
    double latest_time = 0, cost = 0, speed = 0;
    for (int share = 0; share < n_bins; share++) {
        cost += bins[share].cost;
        speed += bins[share].speed;
        if (bins[share].cost > latest_time * bins[share].speed) {
            latest = share;
            latest_time = bins[share].cost / bins[share].speed;
        }
    }
    double best_time = latest_time * (1 - LEAST_GAIN);
    sw_packed_sample *from = NULL, *to = NULL, *end = samples + n_samples;
    for (sw_packed_sample *a = samples; a < end && cost / speed < best_time; a++)
        for (sw_packed_sample *b = a + 1; b < end && a->share == latest; b++)
            if (b->share != latest && time_after_swap(bins, a, b) < best_time) {
                best_time = time_after_swap(bins, a, b);
                from = a;
                to = b;
            }
    if (!from)
        return false;
    take_out(bins, from);
    take_out(bins, to);
    put_in(bins, from, to->share);
    put_in(bins, to, latest);
    return true;
}

/* Any sample fits in an empty bin, so each micro-batch takes at least one. */
static int64_t partition(int64_t most_samples, sw_packed_sample *samples, int64_t n_samples, sw_bin *bins,
                         int n_bins)
{
    qsort(samples, (size_t)n_samples, sizeof *samples, by_falling_cost);
    for (int64_t i = 0; i < n_samples; i++)
        samples[i].micro_batch = UNDEALT;
    int64_t n_micro_batches = 0;
    do {
        int64_t n_placed =
            fill_micro_batch(n_micro_batches++, most_samples, samples, n_samples, bins, n_bins);
        for (int n_swaps = 0; n_swaps < MOST_SWAPS && swap_once(samples, n_placed, bins, n_bins);)
            n_swaps++;
        samples += n_placed;
        n_samples -= n_placed;
    } while (n_samples > 0);
    return n_micro_batches;
}

static int64_t room_wanted(const sw_job *job, const sw_choice *choice, int share)
{
    double own = (double)sw_length(sw_job_share(job, share));
    int64_t in_proportion =
        (int64_t)ceil((double)choice->micro_batch * own / (double)job->packing.most_positions);
    return own > 0 || sw_job_adapts(job) ? sw_max(in_proportion, job->packing.longest) : 0;
}

int64_t sw_packing_count_tiles(const sw_job *job, const sw_choice *choice, int share)
{
    return sw_job_count_tiles(job, share, room_wanted(job, choice, share));
}

int64_t sw_packing_capacity(const sw_job *job, const sw_choice *choice, int share)
{
    return sw_round_up(room_wanted(job, choice, share), sw_packing_count_tiles(job, choice, share));
}

int64_t sw_packing_partition(const sw_job *job, const sw_choice *choice, const int64_t *firsts,
                             sw_packed_sample *samples, int64_t n_samples, sw_bin *bins)
{
    int n_shares = sw_job_n_shares(job);
    for (int share = 0; share < n_shares; share++)
        bins[share] = (sw_bin){sw_packing_capacity(job, choice, share),
                               .speed = (double)(firsts[share + 1] - firsts[share])};
    int64_t n_micro_batches = partition(job->packing.most_samples, samples, n_samples, bins, n_shares);
    qsort(samples, (size_t)n_samples, sizeof *samples, by_place);
    return n_micro_batches;
}

/* ---- What to expect ---- */

static sw_status copy_expected(sw_job *job, const sw_trainer_options *options)
{
    sw_packing *packing = &job->packing;
    packing->n_expected = options->n_lengths ? (int64_t)options->n_lengths : job->batch;
    packing->expected = calloc((size_t)packing->n_expected, sizeof *packing->expected);
    if (!packing->expected)
        return sw_fail_memory("the samples' lengths");
    if (options->n_lengths)
        return sw_packing_describe(packing, packing->n_expected, options->lengths, options->n_targets,
                                   packing->expected);
    for (int64_t i = 0; i < job->batch; i++)
        SW_TRY(sw_packing_describe(packing, 1, &packing->longest, NULL, &packing->expected[i]));
    return SW_OK;
}

sw_status sw_packing_init(sw_job *job, const sw_trainer_options *options)
{
    const sw_graph *graph = job->graph;
    sw_packing *packing = &job->packing;
    if (!graph->packed_length)
        return SW_OK;
    if (options->longest < 0 || options->longest > graph->packed_length)
        return sw_fail(SW_ERR_ARGUMENT,
                       "longest is %lld, but the graph packs samples of up to %lld positions",
                       (long long)options->longest, (long long)graph->packed_length);
    if (graph->callbacks.n > 0)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "a packed graph cannot have callbacks; sw_output() gives its values");
    packing->longest = options->longest ? options->longest : graph->packed_length;
    packing->most_samples = job->micro_batch == SW_AUTO ? job->batch : sw_min(job->micro_batch, job->batch);
    job->micro_batch = job->config->micro_positions;
    SW_TRY(find_costs(job));
    SW_TRY(copy_expected(job, options));

    double positions = 0, targets = 0, squares = 0;
    for (const sw_packed_sample *s = packing->expected; s < packing->expected + packing->n_expected; s++) {
        positions += (double)s->length;
        targets += (double)s->n_targets;
        squares += (double)s->length * (double)s->length;
    }
    packing->mean_length = squares / positions;
    packing->target_fraction = targets / positions;
    return SW_OK;
}

static int by_value(const void *left, const void *right)
{
    return compare(*(const int64_t *)left, *(const int64_t *)right);
}

/* Partitions each expected batch with unlimited room. `loads` gets the positions of each batch's fullest
 * share, sorted from the fewest to the most. */
static void find_loads(const sw_job *job, sw_packed_sample *samples, sw_bin *bins, int64_t *loads,
                       int64_t n_batches)
{
    const sw_packing *packing = &job->packing;
    int n_shares = sw_job_n_shares(job);
    for (int64_t b = 0; b < n_batches; b++) {
        int64_t n_samples = sw_min(job->batch, packing->n_expected - b * job->batch);
        memcpy(samples, packing->expected + b * job->batch, (size_t)n_samples * sizeof *samples);
        partition(n_samples, samples, n_samples, bins, n_shares);
        for (int share = 0; share < n_shares; share++)
            loads[b] = sw_max(loads[b], bins[share].n_positions);
    }
    qsort(loads, (size_t)n_batches, sizeof *loads, by_value);
}

static void share_by_loads(sw_job *job, const sw_bin *bins, const int64_t *loads, int64_t n_batches)
{
    sw_packing *packing = &job->packing;
    int n_shares = sw_job_n_shares(job);
    double fastest = 0;
    for (int share = 0; share < n_shares; share++)
        fastest = fmax(fastest, bins[share].speed);
    packing->mean_positions = 0;
    for (int64_t b = 0; b < n_batches; b++)
        packing->mean_positions += (double)loads[b] / (double)n_batches;
    packing->most_positions = loads[(int64_t)ceil(FITTING_FRACTION * (double)n_batches) - 1];
    for (int share = 0; share < n_shares; share++)
        job->first_samples[share + 1] =
            job->first_samples[share] +
            (int64_t)ceil((double)packing->most_positions * (bins[share].speed / fastest));
}

sw_status sw_packing_share(sw_job *job, const double *weights)
{
    int n_shares = sw_job_n_shares(job);
    int64_t n_batches = sw_min(sw_ceil_div(job->packing.n_expected, job->batch),
                               sw_max(1, MOST_COMPARISONS / job->batch / n_shares));
    sw_packed_sample *samples = calloc((size_t)job->batch, sizeof *samples);
    sw_bin *bins = calloc((size_t)n_shares, sizeof *bins);
    int64_t *loads = calloc((size_t)n_batches, sizeof *loads);
    bool allocated = samples && bins && loads;
    if (allocated) {
        for (int share = 0; share < n_shares; share++)
            bins[share] = (sw_bin){INT64_MAX, .speed = weights ? weights[share] : 1};
        find_loads(job, samples, bins, loads, n_batches);
        share_by_loads(job, bins, loads, n_batches);
    }
    free(samples);
    free(bins);
    free(loads);
    return allocated ? SW_OK : sw_fail_memory("the ranks' shares");
}

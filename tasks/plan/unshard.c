/* Where shards live, and how they are gathered. */
#include "tasks/plan/planner.h"

#include "tasks/program/step_codelets.h"

static bool is_resharded(const sw_planner *p, const sw_bucket *bucket)
{
    return !p->plan->homes[bucket - p->sharding->buckets.at].kept;
}

/* A bucket that no op gathers, such as a table that is only looked up where it lies, has nothing to keep.
 */
static void choose_kept(sw_planner *p)
{
    SW_EACH (op, p->program->ops)
        SW_EACH_OPERAND (operand, op) {
            sw_range buckets = sw_buckets_in_role(p, op, operand, SW_WEIGHT);
            for (int64_t b = buckets.begin; b < buckets.end && !sw_is_remote_lookup(p, op); b++)
                p->plan->homes[b].kept = p->sharding->buckets.at[b].bank->unit >= p->plan->choice.reshard;
        }
}

static int64_t count_states(const sw_planner *p, const sw_bucket *bucket)
{
    int64_t elements = 0;
    for (int64_t i = bucket->pieces.begin; bucket->bank->trainable && i < bucket->pieces.end; i++) {
        const sw_piece *piece = &p->sharding->pieces.at[i];
        if (p->sharding->blocks.at[piece->block].own)
            elements += sw_state_elements(p, piece);
    }
    return elements;
}

/* A bucket that stays gathered holds this rank's part in its place, so that part is stored once and never
 * copied. One that is all this rank's own stays, whatever its unit does. */
void sw_add_homes(sw_planner *p)
{
    sw_dtype compute_type = p->job->compute_type;
    choose_kept(p);
    SW_EACH (bucket, p->sharding->buckets) {
        sw_home *home = &p->plan->homes[bucket - p->sharding->buckets.at];
        int64_t own = sw_length(bucket->own);
        if (!is_resharded(p, bucket) || own == sw_length(bucket->span)) {
            sw_view whole = sw_new_view(p, compute_type, sw_length(bucket->span), SW_POOL_STATE);
            home->gathered = whole.buffer;
            home->published =
                sw_subview(whole, own ? bucket->own.begin - bucket->span.begin : 0, own, SW_READS);
        } else {
            home->published = sw_with_mode(sw_new_view(p, compute_type, own, SW_POOL_STATE), SW_READS);
        }
        home->master = compute_type == SW_F32 ? home->published : sw_new_view(p, SW_F32, own, SW_POOL_STATE);
        home->state = sw_new_view(p, SW_F32, count_states(p, bucket), SW_POOL_STATE).buffer;
    }
    p->report = sw_add_buffer(p, sw_report_bytes(p->job), SW_POOL_STATE);
    p->decision = sw_add_buffer(p, sizeof(sw_decision), SW_POOL_STATE);
}

static void add_hop(sw_planner *p, int64_t index, sw_hop hop, sw_buffer_id buffer)
{
    const sw_bucket *bucket = &p->sharding->buckets.at[index];
    const sw_home *home = &p->plan->homes[index];
    sw_deal deal = {bucket->bank->owners, bucket->bank->cuts, bucket->span};
    sw_view whole = {buffer, .dtype = p->job->compute_type};
    p->occasion = home->kept ? SW_IN_FIRST : SW_IN_EVERY;
    if (hop == SW_FIRST_HOP && !home->gathered) {
        sw_add_message(p, p->rank, true, home->published);
        sw_add_message(p, p->rank, false, sw_part_view(&deal, whole, deal.peers.index, SW_WRITES));
    }
    sw_add_gathering(p, &deal, hop, home->published, whole);
    p->occasion = SW_IN_EVERY;
}

static bool never_changes_or_leaves(const sw_planner *p, const sw_bucket *bucket)
{
    return !bucket->bank->trainable && !is_resharded(p, bucket);
}

void sw_add_publishing(sw_planner *p)
{
    p->kind = SW_UPDATE;
    SW_EACH (bucket, p->sharding->buckets) {
        int64_t index = bucket - p->sharding->buckets.at;
        const sw_home *home = &p->plan->homes[index];
        p->unit = bucket->bank->unit;
        if (p->job->compute_type != SW_F32 && home->master.count)
            SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_copy_codelet, NULL, sw_with_mode(home->published, SW_WRITES),
                        sw_with_mode(home->master, SW_READS));
        for (sw_hop hop = 0; hop < SW_N_HOPS && never_changes_or_leaves(p, bucket); hop++) {
            add_hop(p, index, hop, home->gathered);
            sw_add_collective(p, SW_UNSHARD, p->unit, 0);
        }
    }
}

/* Finds the buffer that a span has a bucket in, and starts the bucket's way there unless it is there. */
static sw_gathering start_gathering(sw_planner *p, int64_t number, int64_t index)
{
    const sw_bucket *bucket = &p->sharding->buckets.at[index];
    sw_gathering *latest = &p->buckets[index].latest;
    bool still_there = latest->buffer && (!is_resharded(p, bucket) || latest->span == number - 1);
    sw_buffer_id buffer = still_there ? latest->buffer : p->plan->homes[index].gathered;
    if (!buffer)
        buffer = sw_new_view(p, p->job->compute_type, sw_length(bucket->span), SW_POOL_WEIGHTS).buffer;
    *latest =
        (sw_gathering){number, index, buffer, .travels = !still_there && !never_changes_or_leaves(p, bucket)};
    if (latest->travels)
        add_hop(p, index, SW_FIRST_HOP, buffer);
    return *latest;
}

static void hand_on(sw_planner *p, size_t first, size_t end, int32_t unit)
{
    for (size_t i = first; i < end; i++)
        if (p->gatherings.at[i].travels)
            add_hop(p, p->gatherings.at[i].bucket, SW_SECOND_HOP, p->gatherings.at[i].buffer);
    sw_add_collective(p, SW_UNSHARD, unit, 0);
}

/* What crossed a link is handed on within the host while the next collective crosses. */
static void gather_span(sw_planner *p, int64_t number)
{
    const sw_span *span = &p->outline.spans.at[number % (int64_t)p->outline.spans.n];
    /* A free buffer is all that an unshard waits for, unless there is to be no prefetching at all. */
    sw_buffer_id after = p->plan->choice.prefetch == 0 ? p->last_written : 0;
    int32_t unit = p->program->ops.at[span->ops.begin].origin.unit;
    int64_t bytes = 0;
    size_t n_started = p->gatherings.n, n_handed_on = n_started;
    for (int64_t i = span->buckets.begin; i < span->buckets.end; i++) {
        sw_gathering gathering = start_gathering(p, number, p->outline.buckets.at[i]);
        p->out_of_memory = p->out_of_memory || !SW_PUSH(p->gatherings, gathering);
        if (gathering.travels)
            bytes += p->sharding->buckets.at[gathering.bucket].even_elements *
                     sw_dtype_bytes(p->job->compute_type);
        if (bytes >= p->job->config->collective_bytes || i + 1 == span->buckets.end) {
            sw_add_collective(p, SW_UNSHARD, unit, after);
            hand_on(p, n_handed_on, n_started, unit);
            n_handed_on = n_started;
            n_started = p->gatherings.n;
            bytes = 0;
        }
    }
    hand_on(p, n_handed_on, n_started, unit);
}

void sw_add_unshards(sw_planner *p, int64_t span)
{
    for (; p->n_spans_gathered <= sw_min(span, p->n_planned * (int64_t)p->outline.spans.n - 1);
         p->n_spans_gathered++)
        gather_span(p, p->n_spans_gathered);
    for (; p->n_entered < p->gatherings.n && p->gatherings.at[p->n_entered].span == p->span; p->n_entered++) {
        const sw_gathering *gathering = &p->gatherings.at[p->n_entered];
        p->buckets[gathering->bucket].weights = gathering->buffer;
    }
}

sw_view sw_weight_view(const sw_planner *p, int64_t parameter, sw_range rows)
{
    const sw_placement *placement = &p->sharding->placements[parameter];
    int64_t bucket = sw_buckets_of(p->sharding, parameter, rows).begin;
    sw_range span = sw_span_of_rows(placement, rows);
    sw_view view =
        sw_subview((sw_view){p->buckets[bucket].weights, .dtype = p->job->compute_type},
                   span.begin - p->sharding->buckets.at[bucket].span.begin, sw_length(span), SW_READS);
    view.width = placement->width;
    return view;
}

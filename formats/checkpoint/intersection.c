#include "formats/checkpoint/intersection.h"

#include "base/error.h"
#include "base/random.h"

static uint64_t key_of(const char *parameter, const char *content)
{
    return sw_random_named(sw_random_named(0, parameter), content);
}

/* Where one run ends and the next begins, the terms cancel. */
static void add_run(sw_cover *cover, uint64_t key, sw_range elements)
{
    cover->count += sw_length(elements);
    cover->ends += sw_random(key, (uint64_t)elements.end) - sw_random(key, (uint64_t)elements.begin);
}

void sw_cover_add(sw_cover *cover, const char *parameter, const char *content, sw_range elements)
{
    add_run(cover, key_of(parameter, content), elements);
}

sw_intersection sw_intersection_of(const sw_excerpt *excerpt)
{
    return (sw_intersection){excerpt->stripe, excerpt->elements, excerpt->offset, excerpt->stripe,
                             excerpt->elements};
}

sw_intersection sw_intersection_for(sw_intersection intersection, sw_stripe stripe, sw_range wanted)
{
    sw_range extent = sw_stripe_hull(intersection.stored_stripe, intersection.stored);
    intersection.stripe = stripe;
    intersection.wanted = sw_overlap(wanted, sw_stripe_part(stripe, extent));
    return intersection;
}

/* Goes through an intersection by the runs that are unbroken in both stripes. Only its first field is set at
 * the start. */
typedef struct walk {
    sw_intersection intersection;
    sw_range stored; /* the current run, in the excerpt's stripe */
    int64_t at;      /* where that starts among the wanted elements, counted from the first */

    sw_range row;       /* the current run of wanted elements, numbered over the whole content */
    int64_t row_at;     /* as `at`, for that run */
    int64_t stored_end; /* of what the excerpt has of that run */
} walk;

static bool step(walk *w)
{
    const sw_intersection *s = &w->intersection;
    int64_t next = w->stored.end;
    while (next >= w->stored_end) {
        w->row_at += sw_length(w->row);
        if (w->row_at >= sw_length(s->wanted))
            return false;
        w->row = sw_stripe_run(s->stripe, s->wanted.begin + w->row_at, s->wanted.end);
        sw_range common = sw_overlap(s->stored, sw_stripe_part(s->stored_stripe, w->row));
        next = common.begin;
        w->stored_end = common.end;
    }
    sw_range run = sw_stripe_run(s->stored_stripe, next, w->stored_end);
    w->stored = (sw_range){next, next + sw_length(run)};
    w->at = w->row_at + (run.begin - w->row.begin);
    return true;
}

int64_t sw_intersection_count(sw_intersection intersection)
{
    int64_t count = 0;
    for (walk w = {.intersection = intersection}; step(&w);)
        count += sw_length(w.stored);
    return count;
}

void sw_intersection_cover(sw_intersection intersection, const char *parameter, const char *content,
                           sw_cover *cover)
{
    uint64_t key = key_of(parameter, content);
    for (walk w = {.intersection = intersection}; step(&w);) {
        int64_t first = intersection.wanted.begin + w.at;
        add_run(cover, key, (sw_range){first, first + sw_length(w.stored)});
    }
}

/* Between different stripes the runs are as short as a matrix's rows, too short for a system call each. */
typedef struct window {
    const sw_file *file;
    const sw_intersection *intersection;
    sw_range held;
    float values[16 << 10];
} window;

static sw_status read_directly(const window *w, sw_range elements, float *out)
{
    int64_t size = sizeof *out,
            offset = w->intersection->offset + (elements.begin - w->intersection->stored.begin) * size;
    return sw_file_read(w->file, offset, sw_length(elements) * size, out);
}

/* Elements must be asked for in rising order. */
static sw_status read_through(window *w, sw_range elements, float *out)
{
    const int64_t capacity = SW_COUNT(w->values);
    if (sw_length(elements) > capacity / 2)
        return read_directly(w, elements, out);
    if (elements.end > w->held.end) {
        w->held = (sw_range){elements.begin, sw_min(elements.begin + capacity, w->intersection->stored.end)};
        SW_TRY(read_directly(w, w->held, w->values));
    }
    memcpy(out, w->values + (elements.begin - w->held.begin), (size_t)sw_length(elements) * sizeof *out);
    return SW_OK;
}

static sw_status read_common(const sw_file *part, sw_intersection intersection, bool packs, float *out)
{
    window buffer;
    buffer.file = part;
    buffer.intersection = &intersection;
    buffer.held = (sw_range){0};
    int64_t n_read = 0;
    for (walk w = {.intersection = intersection}; step(&w); n_read += sw_length(w.stored))
        SW_TRY(read_through(&buffer, w.stored, out + (packs ? n_read : w.at)));
    return SW_OK;
}

sw_status sw_intersection_read(const sw_file *part, sw_intersection intersection, float *out)
{
    return read_common(part, intersection, false, out);
}

sw_status sw_intersection_pack(const sw_file *part, sw_intersection intersection, float *packed)
{
    return read_common(part, intersection, true, packed);
}

void sw_intersection_unpack(sw_intersection intersection, const float *packed, float *out)
{
    for (walk w = {.intersection = intersection}; step(&w); packed += sw_length(w.stored))
        memcpy(out + w.at, packed, (size_t)sw_length(w.stored) * sizeof *out);
}

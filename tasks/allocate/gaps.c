#include "tasks/allocate/gaps.h"

#include "base/random.h"

enum { BEFORE, AFTER };

/* Of gaps that begin together, the shortest comes last, and so is found first. */
static int side_of(const sw_gap *all, int32_t gap, int32_t node)
{
    sw_range a = all[gap].time, b = all[node].time;
    if (a.begin != b.begin)
        return a.begin > b.begin;
    return a.end != b.end ? a.end < b.end : gap < node;
}

static bool outranks(int32_t a, int32_t b)
{
    return sw_random(0, (uint64_t)a) > sw_random(0, (uint64_t)b);
}

/* This and the next three return the new root of the subtree. */
static int32_t set_child(sw_gap *all, int32_t node, int side, int32_t child)
{
    sw_gap *gap = &all[node];
    gap->children[side] = child;
    gap->latest_end = sw_max(
        gap->time.end, sw_max(all[gap->children[BEFORE]].latest_end, all[gap->children[AFTER]].latest_end));
    return node;
}

static int32_t insert(sw_gap *all, int32_t node, int32_t gap)
{
    if (!node)
        return gap;
    int side = side_of(all, gap, node);
    int32_t risen = insert(all, all[node].children[side], gap);
    if (risen != gap || !outranks(gap, node))
        return set_child(all, node, side, risen);
    return set_child(all, gap, !side, set_child(all, node, side, all[gap].children[!side]));
}

static int32_t merge(sw_gap *all, int32_t before, int32_t after)
{
    if (!before || !after)
        return before ? before : after;
    if (outranks(before, after))
        return set_child(all, before, AFTER, merge(all, all[before].children[AFTER], after));
    return set_child(all, after, BEFORE, merge(all, before, all[after].children[BEFORE]));
}

static int32_t take_out(sw_gap *all, int32_t node, int32_t gap)
{
    if (node == gap)
        return merge(all, all[node].children[BEFORE], all[node].children[AFTER]);
    int side = side_of(all, gap, node);
    return set_child(all, node, side, take_out(all, all[node].children[side], gap));
}

bool sw_gaps_add(sw_gaps *gaps, int32_t slot, sw_range time)
{
    if (sw_length(time) == 0)
        return true;
    if ((gaps->all.n == 0 && !SW_PUSH(gaps->all, (sw_gap){.latest_end = INT64_MIN})) ||
        !SW_PUSH(gaps->all, (sw_gap){time, slot, .latest_end = time.end}))
        return false;
    gaps->root = insert(gaps->all.at, gaps->root, (int32_t)gaps->all.n - 1);
    return true;
}

void sw_gaps_remove(sw_gaps *gaps, int32_t gap)
{
    gaps->root = take_out(gaps->all.at, gaps->root, gap);
}

static int32_t find_latest(const sw_gap *all, int32_t node, sw_range life)
{
    if (!node || all[node].latest_end < life.end)
        return 0;
    const sw_gap *gap = &all[node];
    if (gap->time.begin <= life.begin) {
        int32_t later = find_latest(all, gap->children[AFTER], life);
        if (later || gap->time.end >= life.end)
            return later ? later : node;
    }
    return find_latest(all, gap->children[BEFORE], life);
}

int32_t sw_gaps_find_latest(const sw_gaps *gaps, sw_range life)
{
    return find_latest(gaps->all.at, gaps->root, life);
}

static void find_all(const sw_gap *all, int32_t node, sw_range life, int32_t *by_slot)
{
    if (!node || all[node].latest_end < life.end)
        return;
    const sw_gap *gap = &all[node];
    find_all(all, gap->children[BEFORE], life, by_slot);
    if (gap->time.begin > life.begin)
        return;
    if (gap->time.end >= life.end)
        by_slot[gap->slot] = node;
    find_all(all, gap->children[AFTER], life, by_slot);
}

void sw_gaps_find_all(const sw_gaps *gaps, sw_range life, int32_t *by_slot)
{
    find_all(gaps->all.at, gaps->root, life, by_slot);
}

#include "tasks/allocate/gaps.h"

#include "base/random.h"

enum { FORWARDS, BACKWARDS };
enum { BEFORE, AFTER };

static sw_range as_seen(sw_range time, int tree)
{
    return tree == FORWARDS ? time : (sw_range){-time.end, -time.begin};
}

static struct sw_gap_links *links_of(const sw_gaps *gaps, int tree, int32_t gap)
{
    return &gaps->all.at[gap].trees[tree];
}

/* Of gaps that begin together, the shortest comes last, and so is found first. */
static int side_of(const sw_gaps *gaps, int tree, int32_t gap, int32_t node)
{
    sw_range a = as_seen(gaps->all.at[gap].time, tree), b = as_seen(gaps->all.at[node].time, tree);
    if (a.begin != b.begin)
        return a.begin > b.begin;
    return a.end != b.end ? a.end < b.end : gap < node;
}

static bool outranks(int32_t a, int32_t b)
{
    return sw_random(0, (uint64_t)a) > sw_random(0, (uint64_t)b);
}

static int32_t refresh(const sw_gaps *gaps, int tree, int32_t node)
{
    struct sw_gap_links *links = links_of(gaps, tree, node);
    links->latest_end = sw_max(as_seen(gaps->all.at[node].time, tree).end,
                               sw_max(links_of(gaps, tree, links->children[BEFORE])->latest_end,
                                      links_of(gaps, tree, links->children[AFTER])->latest_end));
    return node;
}

/* This and the next two return the new root of the subtree. */
static int32_t insert(const sw_gaps *gaps, int tree, int32_t node, int32_t gap)
{
    if (!node)
        return refresh(gaps, tree, gap);
    int side = side_of(gaps, tree, gap, node);
    int32_t *child = &links_of(gaps, tree, node)->children[side], risen = insert(gaps, tree, *child, gap);
    *child = risen;
    if (risen != gap || !outranks(gap, node))
        return refresh(gaps, tree, node);
    *child = links_of(gaps, tree, gap)->children[!side];
    links_of(gaps, tree, gap)->children[!side] = refresh(gaps, tree, node);
    return refresh(gaps, tree, gap);
}

static int32_t merge(const sw_gaps *gaps, int tree, int32_t before, int32_t after)
{
    if (!before || !after)
        return before ? before : after;
    if (outranks(before, after)) {
        int32_t *child = &links_of(gaps, tree, before)->children[AFTER];
        *child = merge(gaps, tree, *child, after);
        return refresh(gaps, tree, before);
    }
    int32_t *child = &links_of(gaps, tree, after)->children[BEFORE];
    *child = merge(gaps, tree, before, *child);
    return refresh(gaps, tree, after);
}

static int32_t take_out(const sw_gaps *gaps, int tree, int32_t node, int32_t gap)
{
    int32_t *children = links_of(gaps, tree, node)->children;
    if (node == gap)
        return merge(gaps, tree, children[BEFORE], children[AFTER]);
    int side = side_of(gaps, tree, gap, node);
    children[side] = take_out(gaps, tree, children[side], gap);
    return refresh(gaps, tree, node);
}

bool sw_gaps_add(sw_gaps *gaps, int32_t slot, sw_range time)
{
    const sw_gap none = {.trees = {{.latest_end = INT64_MIN}, {.latest_end = INT64_MIN}}};
    if (sw_length(time) == 0)
        return true;
    if ((gaps->all.n == 0 && !SW_PUSH(gaps->all, none)) || !SW_PUSH(gaps->all, (sw_gap){time, .slot = slot}))
        return false;
    for (int tree = FORWARDS; tree <= BACKWARDS; tree++)
        gaps->roots[tree] = insert(gaps, tree, gaps->roots[tree], (int32_t)gaps->all.n - 1);
    return true;
}

void sw_gaps_remove(sw_gaps *gaps, int32_t gap)
{
    for (int tree = FORWARDS; tree <= BACKWARDS; tree++)
        gaps->roots[tree] = take_out(gaps, tree, gaps->roots[tree], gap);
}

/* Returns the last gap of a subtree that holds `life`, which is given as the tree sees it. */
static int32_t find_last(const sw_gaps *gaps, int tree, int32_t node, sw_range life)
{
    if (!node || links_of(gaps, tree, node)->latest_end < life.end)
        return 0;
    const int32_t *children = links_of(gaps, tree, node)->children;
    sw_range time = as_seen(gaps->all.at[node].time, tree);
    if (time.begin <= life.begin) {
        int32_t later = find_last(gaps, tree, children[AFTER], life);
        if (later || time.end >= life.end)
            return later ? later : node;
    }
    return find_last(gaps, tree, children[BEFORE], life);
}

int32_t sw_gaps_find_snuggest(const sw_gaps *gaps, sw_range life)
{
    int32_t at_begin = find_last(gaps, FORWARDS, gaps->roots[FORWARDS], life);
    if (!at_begin || gaps->all.at[at_begin].time.begin == life.begin)
        return at_begin;
    int32_t at_end = find_last(gaps, BACKWARDS, gaps->roots[BACKWARDS], as_seen(life, BACKWARDS));
    return life.begin - gaps->all.at[at_begin].time.begin <= gaps->all.at[at_end].time.end - life.end
               ? at_begin
               : at_end;
}

static void find_all(const sw_gaps *gaps, int32_t node, sw_range life, int32_t *by_slot)
{
    if (!node || links_of(gaps, FORWARDS, node)->latest_end < life.end)
        return;
    const sw_gap *gap = &gaps->all.at[node];
    find_all(gaps, gap->trees[FORWARDS].children[BEFORE], life, by_slot);
    if (gap->time.begin > life.begin)
        return;
    if (gap->time.end >= life.end)
        by_slot[gap->slot] = node;
    find_all(gaps, gap->trees[FORWARDS].children[AFTER], life, by_slot);
}

void sw_gaps_find_all(const sw_gaps *gaps, sw_range life, int32_t *by_slot)
{
    find_all(gaps, gaps->roots[FORWARDS], life, by_slot);
}

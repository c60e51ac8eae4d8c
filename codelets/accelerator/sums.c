/* Sums that take an accelerator more than one launch. What lies between the launches is in the workspace. */
#include "codelets/accelerator/launch.h"

static sw_stream *stream_of(sw_worker *worker)
{
    return (sw_stream *)worker;
}

sw_status sw_sum_terms(sw_worker *worker, void *sum, int how, const void *terms, int kind, int64_t n)
{
    return sw_launch_groups(
        worker, "sum_terms", 1,
        (sw_arguments){{sw_place_at(sum), sw_place_at(terms)}, {[1] = kind}, .n = n, .number = how});
}

sw_status sw_sum_all(sw_worker *worker, void *sum, int how, sw_array x, int64_t n, bool squares)
{
    enum { ITEM_TERMS = 2 * SW_PACK, MOST_GROUPS = 2048 };
    void *partial = stream_of(worker)->workspace;
    int64_t n_groups = sw_min(sw_ceil_div(n, (int64_t)ITEM_TERMS * SW_GROUP), MOST_GROUPS);
    sw_launch_groups(worker, "sum_in_groups", n_groups,
                     (sw_arguments){{sw_place_at(partial), sw_place_of(x)}, .n = n, .number = squares});
    return sw_sum_terms(worker, sum, how, partial, squares ? SW_SQUARES_OF_GROUPS : SW_SUMS_OF_GROUPS,
                        n_groups);
}

/* The rows are cut into as many runs as fill a large device, and a second launch adds the runs' sums. */
sw_status sw_sum_columns(const sw_call *call, void *sums, sw_array dy, sw_array x, const void *stats)
{
    enum { SHORTEST_RUN = 128, MOST_GROUPS = 2048 };
    _Static_assert(sizeof(float) * MOST_GROUPS * SW_COLUMN_PACKS * SW_PACK <= SW_OPENCL_STAGING_BYTES,
                   "the partial sums fit");
    int64_t columns = sw_length(call->part),
            n_across = sw_ceil_div(columns, (int64_t)SW_COLUMN_PACKS * SW_PACK);
    int64_t run = sw_max(SHORTEST_RUN, sw_ceil_div(call->rows, sw_max(1, MOST_GROUPS / n_across)));
    int64_t n_runs = sw_ceil_div(call->rows, run);
    sw_arguments a = {{sw_place_at(sums), sw_place_of(dy), sw_place_of(x), sw_place_at(stats)},
                      {columns, call->widths[1]},
                      .rows = call->rows,
                      .number = run};
    if (n_runs > 1) {
        a.at[0] = sw_place_at(stream_of(call->worker)->workspace);
        sw_launch_groups(call->worker, "sum_columns", n_runs * n_across, a);
        a = (sw_arguments){
            {sw_place_at(sums), a.at[0]}, {columns, columns}, .rows = n_runs, .number = n_runs};
    }
    a.reals[0] = call->accumulate;
    return sw_launch_groups(call->worker, "sum_columns", n_across, a);
}

sw_status sw_scatter_rows(const sw_call *call, sw_array table, int32_t *ids, sw_array rows)
{
    enum { MOST_IDS = 1 << 16 }; /* Merging looks into every run for each id. */
    _Static_assert(2 * sizeof(uint64_t) * MOST_IDS <= SW_OPENCL_STAGING_BYTES, "the keys fit");
    sw_worker *worker = call->worker;
    uint64_t *keys = (void *)stream_of(worker)->workspace;
    sw_place runs = sw_place_at(keys), sorted = sw_place_at(keys + MOST_IDS);
    int64_t width = call->widths[0], n_ids = sw_call_elements(call, 1);
    for (int64_t first = 0; first < n_ids; first += MOST_IDS) {
        int64_t n = sw_min(MOST_IDS, n_ids - first);
        sw_launch_groups(worker, "sort_runs", sw_ceil_div(n, SW_SORTED_RUN),
                         (sw_arguments){{runs, sw_place_at(ids + first)}, .n = n});
        sw_launch_groups(worker, "merge_runs", sw_groups_for(n), (sw_arguments){{sorted, runs}, .n = n});
        SW_TRY(sw_launch_groups(
            worker, "scatter", n,
            (sw_arguments){{sw_place_of(table), sorted, sw_place_of(sw_array_at(rows, first * width))},
                           {width},
                           .part_begin = call->part.begin,
                           .part_end = call->part.end,
                           .n = n}));
    }
    return SW_OK;
}

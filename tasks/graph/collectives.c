/* Declaring collective nodes. */
#include "tasks/graph/collectives.h"

#include <shardweave/collectives.h>

/* ---- The operation ---- */

/* The planner turns its op into calls and messages, so it has no implementation of its own. */
static const sw_codelet exchange_codelet = {.name = "collective", .flags = SW_COLLECTIVE};

static sw_status infer(sw_node *node)
{
    const sw_exchange *exchange = sw_exchange_of(node->attributes);
    int index = sw_mesh_peers(&exchange->over).index;
    SW_TRY(sw_expect_shape(node, 0, "part", sw_cut_shape(exchange->whole, exchange->join, index)));
    node->out.shape = sw_cut_shape(exchange->whole, exchange->split, index);
    node->positions = 1;
    return SW_OK;
}

static void forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)node;
    sw_program_add(
        program,
        (sw_program_op){&exchange_codelet, {{w->out, SW_WRITE}, {w->in[0], SW_READ}}, .positions = 1});
}

static void backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)node;
    sw_program_add(
        program,
        (sw_program_op){&exchange_codelet, {{w->d_in[0], SW_WRITE}, {w->d_out, SW_READ}}, .positions = 1});
}

static void describe_cutting(const char *what, sw_cutting cutting, int n_peers, FILE *text)
{
    for (int i = 0; cutting.cuts && i < n_peers; i++)
        fprintf(text, "%s%lld", i ? "," : what, (long long)sw_length(sw_cut_part(cutting, i)));
    if (cutting.cuts)
        fprintf(text, " on axis %d", cutting.axis);
}

/* The same on every rank, though their parts are not. */
static void describe(const sw_node *node, FILE *text)
{
    const sw_exchange *exchange = sw_exchange_of(node->attributes);
    char over[128] = "";
    sw_grid_describe(&exchange->over.grid, exchange->over.dims, over, sizeof over);
    fprintf(text, "%s of %s over %s", exchange->name, sw_shape_show(exchange->whole).text, over);
    describe_cutting(", split ", exchange->split, sw_mesh_peers(&exchange->over).size, text);
    describe_cutting(", joined from ", exchange->join, sw_mesh_peers(&exchange->over).size, text);
    if (exchange->sender != SW_ALL_PEERS)
        fprintf(text, ", from peer %d", exchange->sender);
    fprintf(text, ", one of %lld", (long long)sw_length(exchange->nodes));
}

const sw_op sw_exchange_op = {.name = "collective",
                              .n_inputs = 1,
                              .infer = infer,
                              .describe = describe,
                              .forward = forward,
                              .backward = backward};

/* ---- Declaring ---- */

typedef struct request {
    const char *name;
    const sw_mesh *over;
    const sw_cut *split, *join; /* one for each value, or NULL */
    const int *sender;
} request;

/* `total` is the axis's whole length if the cut does not say. */
static sw_status divide(sw_cut cut, int64_t total, int n_peers, int64_t *cuts)
{
    if (cut.total < 0)
        return sw_fail(SW_ERR_ARGUMENT, "the cut's total is %lld", (long long)cut.total);
    if (!cut.sizes) {
        sw_apportion(cut.total ? cut.total : total, NULL, n_peers, cuts);
        return SW_OK;
    }
    cuts[0] = 0;
    for (int i = 0; i < n_peers; i++)
        if (cut.sizes[i] < 0 || !sw_checked_add(cuts[i], cut.sizes[i], &cuts[i + 1]))
            return sw_fail(SW_ERR_ARGUMENT, "the cut gives peer %d a length of %lld", i,
                           (long long)cut.sizes[i]);
    return SW_OK;
}

/* Sets the cutting, and the whole length of its axis. */
static sw_status add_cutting(sw_exchange *exchange, sw_cutting *cutting, sw_cut cut, int64_t *cuts)
{
    sw_shape *whole = &exchange->whole;
    int n_peers = sw_mesh_peers(&exchange->over).size,
        axis = cut.axis < 0 ? cut.axis + whole->n_dims : cut.axis;
    if (axis < 0 || axis >= whole->n_dims)
        return sw_fail(SW_ERR_SHAPE, "a value of shape %s has no axis %d", sw_shape_show(*whole).text,
                       cut.axis);
    if (exchange->split.cuts && exchange->split.axis == axis)
        return sw_fail(SW_ERR_SHAPE, "axis %d is both split and joined; reshape it into two", axis);
    bool splits = cutting == &exchange->split;
    SW_TRY(divide(cut, whole->dims[axis] * (splits ? 1 : n_peers), n_peers, cuts));
    if (splits && cuts[n_peers] != whole->dims[axis])
        return sw_fail(SW_ERR_SHAPE, "the parts add up to %lld, but axis %d has length %lld",
                       (long long)cuts[n_peers], axis, (long long)whole->dims[axis]);
    whole->dims[axis] = cuts[n_peers];
    *cutting = (sw_cutting){axis, cuts};
    return SW_OK;
}

static sw_status make_exchange(sw_graph *graph, const request *asked, size_t i, const sw_value *value,
                               sw_exchange **made)
{
    if (!asked->over || !value)
        return sw_fail(SW_ERR_ARGUMENT, "the mesh or a value is NULL");
    int n_peers = sw_mesh_peers(asked->over).size;
    if (asked->sender && (*asked->sender < 0 || *asked->sender >= n_peers))
        return sw_fail(SW_ERR_ARGUMENT, "the root is %d, but the mesh has %d ranks", *asked->sender, n_peers);
    sw_exchange *exchange = *made =
        sw_graph_allocate(graph, sizeof *exchange + 2 * ((size_t)n_peers + 1) * sizeof(int64_t));
    if (!exchange)
        return sw_fail_memory("a collective");
    int64_t *cuts = (int64_t *)(exchange + 1);
    *exchange = (sw_exchange){asked->name, sw_mesh_detached(asked->over), value->signature.shape,
                              .sender = asked->sender ? *asked->sender : SW_ALL_PEERS};
    if (asked->split)
        SW_TRY(add_cutting(exchange, &exchange->split, asked->split[i], cuts));
    return asked->join ? add_cutting(exchange, &exchange->join, asked->join[i], cuts + n_peers + 1) : SW_OK;
}

static void add_exchanges(sw_graph *graph, sw_value **values, size_t n, request asked)
{
    if (!values && n > 0) {
        sw_graph_keep(graph, sw_fail(SW_ERR_ARGUMENT, "%s: the list of values is NULL", asked.name));
        return;
    }
    int64_t first = graph ? graph->first_identity + (int64_t)graph->values.n : 0;
    for (size_t i = 0; i < n; i++) {
        sw_exchange *exchange = NULL;
        sw_status status =
            sw_graph_keep(graph, SW_OK) ? make_exchange(graph, &asked, i, values[i], &exchange) : SW_OK;
        if (status != SW_OK)
            sw_graph_keep(graph, sw_fail(status, "%s: %s", asked.name, sw_last_error()));
        if (exchange)
            exchange->nodes = (sw_range){first, first + (int64_t)n};
        values[i] = sw_graph_apply(graph, &sw_exchange_op, &values[i], &exchange, sizeof(sw_exchange *));
    }
}

static bool has_cuts(sw_graph *graph, const sw_cut *cuts, size_t n)
{
    return sw_graph_keep(
        graph, cuts || n == 0 ? SW_OK : sw_fail(SW_ERR_ARGUMENT, "a coalesced collective's cuts are NULL"));
}

void sw_all_gather_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over,
                             const sw_cut *cuts)
{
    add_exchanges(graph, values, n,
                  (request){"all_gather", over, .join = has_cuts(graph, cuts, n) ? cuts : NULL});
}

void sw_reduce_scatter_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over,
                                 const sw_cut *cuts)
{
    add_exchanges(graph, values, n,
                  (request){"reduce_scatter", over, .split = has_cuts(graph, cuts, n) ? cuts : NULL});
}

void sw_all_reduce_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over)
{
    add_exchanges(graph, values, n, (request){.name = "all_reduce", .over = over});
}

sw_value *sw_all_gather(sw_graph *graph, sw_value *part, const sw_mesh *over, sw_cut cut)
{
    sw_all_gather_coalesced(graph, &part, 1, over, &cut);
    return part;
}

sw_value *sw_reduce_scatter(sw_graph *graph, sw_value *x, const sw_mesh *over, sw_cut cut)
{
    sw_reduce_scatter_coalesced(graph, &x, 1, over, &cut);
    return x;
}

sw_value *sw_all_reduce(sw_graph *graph, sw_value *x, const sw_mesh *over)
{
    sw_all_reduce_coalesced(graph, &x, 1, over);
    return x;
}

sw_value *sw_all_to_all(sw_graph *graph, sw_value *x, const sw_mesh *over, sw_cut split, sw_cut join)
{
    add_exchanges(graph, &x, 1, (request){"all_to_all", over, .split = &split, .join = &join});
    return x;
}

sw_value *sw_broadcast_from(sw_graph *graph, sw_value *x, const sw_mesh *over, int root)
{
    add_exchanges(graph, &x, 1, (request){"broadcast", over, .sender = &root});
    return x;
}

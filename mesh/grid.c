#include "mesh/grid.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>

enum { LONGEST_LIST = 256, UNSIZED = 0 };

sw_grid sw_grid_plain(int n_ranks)
{
    return (sw_grid){.n_dims = 1, .sizes = {n_ranks}, .names = {"shard"}};
}

/* With a stray space, "tensor" would be just another dimension to shard over. */
sw_status sw_grid_check_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (length == 0 || length >= SW_GRID_NAME_BYTES || name[length])
        return sw_fail(SW_ERR_SETTING,
                       "a dimension is named '%.100s', but needs 1 to %d letters, digits and '_'", name,
                       SW_GRID_NAME_BYTES - 1);
    return SW_OK;
}

static sw_status add_dim(sw_grid *grid, const char *name, const char *size_text)
{
    int64_t size = UNSIZED;
    SW_TRY(sw_grid_check_name(name));
    if (sw_grid_dim(grid, name))
        return sw_fail(SW_ERR_SETTING, "the name '%s' is repeated", name);
    if (size_text && !(sw_parse_count(size_text, &size) && size >= 1 && size <= INT32_MAX))
        return sw_fail(SW_ERR_SETTING, "the size of '%s' is '%s', but must be a number from 1", name,
                       size_text);
    if (grid->n_dims == SW_GRID_MAX_DIMS)
        return sw_fail(SW_ERR_SETTING, "it has more than %d dimensions", SW_GRID_MAX_DIMS);
    memcpy(grid->names[grid->n_dims], name, strlen(name) + 1);
    grid->sizes[grid->n_dims++] = (int)size;
    return SW_OK;
}

static int closeness(const char *name)
{
    return strcmp(name, "replicate") == 0 ? -1 : strcmp(name, "tensor") == 0;
}

static void put_in_order(sw_grid *grid)
{
    sw_grid given = *grid;
    for (int wanted = -1, n = 0; wanted <= 1; wanted++)
        for (int d = 0; d < given.n_dims; d++)
            if (closeness(given.names[d]) == wanted) {
                memcpy(grid->names[n], given.names[d], sizeof given.names[d]);
                grid->sizes[n++] = given.sizes[d];
            }
}

static sw_status parse(char *list, int n_ranks, sw_grid *grid)
{
    double product = 1;
    int *unsized = NULL;
    for (char *size; (size = strsep(&list, ","));) {
        const char *name = strsep(&size, "=");
        SW_TRY(add_dim(grid, name, size));
        if (!size && unsized)
            return sw_fail(SW_ERR_SETTING, "only one dimension may go without a size");
        if (size)
            product *= grid->sizes[grid->n_dims - 1];
        else
            unsized = &grid->sizes[grid->n_dims - 1];
    }
    if (!unsized && product < n_ranks && !sw_grid_dim(grid, "shard")) {
        SW_TRY(add_dim(grid, "shard", NULL));
        unsized = &grid->sizes[grid->n_dims - 1];
    }
    if (unsized ? fmod(n_ranks, product) != 0 : product != n_ranks)
        return sw_fail(SW_ERR_SETTING, "its sizes multiply to %.0f, but the job has %d ranks", product,
                       n_ranks);
    if (unsized)
        *unsized = n_ranks / (int)product;
    put_in_order(grid);
    return SW_OK;
}

sw_status sw_grid_parse(const char *dimensions, int n_ranks, sw_grid *grid)
{
    char list[LONGEST_LIST];
    *grid = (sw_grid){0};
    sw_status status = snprintf(list, sizeof list, "%s", dimensions ? dimensions : "shard") < LONGEST_LIST
                           ? parse(list, n_ranks, grid)
                           : sw_fail(SW_ERR_SETTING, "it is longer than %d bytes", LONGEST_LIST - 1);
    return status == SW_OK
               ? SW_OK
               : sw_fail(status, "the mesh '%.100s': %s", dimensions ? dimensions : "", sw_last_error());
}

sw_status sw_grid_parse_roles(const char *dimensions, int n_ranks, sw_grid *grid)
{
    SW_TRY(sw_grid_parse(dimensions, n_ranks, grid));
    for (int d = 0; d < grid->n_dims; d++)
        if (!closeness(grid->names[d]) && strcmp(grid->names[d], "shard") != 0)
            return sw_fail(SW_ERR_SETTING,
                           "the mesh '%.100s' has a dimension '%s', but takes replicate, shard and tensor",
                           dimensions, grid->names[d]);
    if (!sw_grid_dim(grid, "shard"))
        SW_TRY(add_dim(grid, "shard", "1"));
    put_in_order(grid);
    return SW_OK;
}

sw_status sw_grid_find_dims(const sw_grid *grid, sw_dims among, const char *names, sw_dims *dims)
{
    char list[LONGEST_LIST], *rest = *names ? list : NULL, known[LONGEST_LIST] = "";
    snprintf(list, sizeof list, "%s", names);
    *dims = 0;
    for (const char *name; (name = strsep(&rest, ","));) {
        if (!(sw_grid_dim(grid, name) & among)) {
            sw_grid_describe(grid, among, known, sizeof known);
            return sw_fail(SW_ERR_ARGUMENT, "the mesh '%s' has no dimension '%s'", known, name);
        }
        *dims |= sw_grid_dim(grid, name);
    }
    return SW_OK;
}

/* Names are padded with zeros, and so are the lists. */
bool sw_grid_equal(const sw_grid *a, const sw_grid *b)
{
    return a->n_dims == b->n_dims && memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0 &&
           memcmp(a->names, b->names, sizeof a->names) == 0;
}

int sw_grid_n_ranks(const sw_grid *grid)
{
    return sw_grid_peers(grid, sw_grid_all_dims(grid), 0).size;
}

sw_dims sw_grid_all_dims(const sw_grid *grid)
{
    return (1U << grid->n_dims) - 1;
}

sw_dims sw_grid_dim(const sw_grid *grid, const char *name)
{
    for (int d = 0; d < grid->n_dims; d++)
        if (strcmp(grid->names[d], name) == 0)
            return 1U << d;
    return 0;
}

static int place_of(const sw_grid *grid, int rank)
{
    return grid->order ? grid->order->places[rank] : rank;
}

sw_peers sw_grid_peers(const sw_grid *grid, sw_dims dims, int rank)
{
    sw_peers peers = {.grid = grid, .dims = dims, .rank = rank, .size = 1};
    for (int d = grid->n_dims, place = place_of(grid, rank); d-- > 0; place /= grid->sizes[d])
        if (dims >> d & 1U) {
            peers.index += place % grid->sizes[d] * peers.size;
            peers.size *= grid->sizes[d];
        }
    return peers;
}

int sw_peer_rank(const sw_peers *peers, int index)
{
    const sw_grid *grid = peers->grid;
    int own = place_of(grid, peers->rank), place = own;
    for (int d = grid->n_dims, stride = 1; d-- > 0; stride *= grid->sizes[d])
        if (peers->dims >> d & 1U) {
            place += (index % grid->sizes[d] - own / stride % grid->sizes[d]) * stride;
            index /= grid->sizes[d];
        }
    return grid->order ? grid->order->ranks[place] : place;
}

int sw_grid_host(const sw_grid *grid, int rank)
{
    return grid->order ? grid->order->hosts[rank] : 0;
}

int sw_grid_n_hosts(const sw_grid *grid)
{
    return grid->order ? grid->order->n_hosts : 1;
}

sw_range sw_peers_near(const sw_peers *peers, int index)
{
    const sw_grid *grid = peers->grid;
    if (sw_grid_n_hosts(grid) == 1)
        return (sw_range){0, peers->size};
    int host = sw_grid_host(grid, sw_peer_rank(peers, index)), first = index, end = index + 1;
    while (first > 0 && sw_grid_host(grid, sw_peer_rank(peers, first - 1)) == host)
        first--;
    while (end < peers->size && sw_grid_host(grid, sw_peer_rank(peers, end)) == host)
        end++;
    return (sw_range){first, end};
}

void sw_grid_describe(const sw_grid *grid, sw_dims dims, char *text, size_t capacity)
{
    for (int d = 0, n = 0; d < grid->n_dims; d++)
        if (dims >> d & 1U)
            sw_append(text, capacity, "%s%s=%d", n++ ? "," : "", grid->names[d], grid->sizes[d]);
}

void sw_apportion(int64_t total, const double *weights, int n, int64_t *cuts)
{
    double sum = 0, before = 0;
    for (int i = 0; weights && i < n; i++)
        sum += weights[i];
    for (int i = 0; i < n; i++) {
        cuts[i] =
            weights ? sw_min(total, llround((double)total * (before / sum))) : sw_part(total, n, i).begin;
        before += weights ? weights[i] : 0;
    }
    cuts[n] = total;
}

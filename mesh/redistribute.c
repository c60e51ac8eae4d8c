/* One rule covers every pair of placements. A rank gets, from each of its peers, the overlap of that peer's
 * old box with its own new one, and adds up what covers the same elements. Its peers are the ranks that
 * differ from it along the dimensions that are neither replicated before nor partial after: along those, it
 * already has all that it needs.
 *
 * Overlaps travel a window at a time. The terms of a sum have the same overlap, so they share their windows,
 * and are added in the order of the ranks whatever the windows' size. */
#include "mesh/redistribute.h"

#include <stdlib.h>

struct sw_redistribution {
    const sw_tensor_layout *to, *from;
    sw_peers peers;
    sw_box new_box, old_box;
    int64_t window; /* elements */

    struct link {
        int rank;
        sw_box in, out;
        bool adds;         /* an earlier peer has a term of the same elements */
        int64_t staged_at; /* first what arrives, then what leaves */
    } * links;
    float *staging;
    sw_message *messages;
    bool *wanted; /* by rank */
};

/* Of a value that becomes a sum, the first term gets all. */
static bool gets_zeros(const sw_tensor_layout *to, sw_dims replicated_before, int rank)
{
    return sw_grid_peers(&to->mesh.grid, to->partial & replicated_before, rank).index > 0;
}

static int64_t staged_elements(const sw_redistribution *r, const sw_box *box)
{
    return sw_min(sw_box_size(box), r->window);
}

/* Returns how many elements they stage. */
static int64_t find_links(sw_redistribution *r)
{
    int64_t n_staged = 0;
    for (int peer = 0; peer < r->peers.size; peer++) {
        int rank = sw_peer_rank(&r->peers, peer);
        sw_box their_old = sw_tensor_layout_box(r->from, rank), their_new = sw_tensor_layout_box(r->to, rank);
        struct link *link = &r->links[peer];
        *link = (struct link){
            rank, sw_box_overlap(&their_old, &r->new_box), sw_box_overlap(&r->old_box, &their_new),
            sw_grid_peers(r->peers.grid, r->from->partial & r->peers.dims, rank).index > 0, n_staged};
        n_staged += staged_elements(r, &link->in) + staged_elements(r, &link->out);
    }
    return n_staged;
}

sw_status sw_redistribution_create(const sw_tensor_layout *to, const sw_tensor_layout *from,
                                   int64_t staging_bytes, sw_redistribution **redistribution)
{
    const sw_mesh *mesh = &from->mesh;
    sw_redistribution *r = *redistribution = calloc(1, sizeof *r);
    if (!r)
        return sw_fail_memory("a redistribution");
    *r = (sw_redistribution){
        to, from,
        sw_grid_peers(&mesh->grid, mesh->dims & ~sw_tensor_layout_replicated(from) & ~to->partial,
                      mesh->rank),
        sw_tensor_layout_box(to, mesh->rank), .old_box = sw_tensor_layout_box(from, mesh->rank)};
    r->window = sw_max(1, staging_bytes / (int64_t)sizeof(float) / 2 / r->peers.size);
    r->links = calloc((size_t)r->peers.size, sizeof *r->links);
    r->messages = calloc(2 * (size_t)r->peers.size, sizeof *r->messages);
    r->wanted = calloc((size_t)sw_grid_n_ranks(&mesh->grid), sizeof *r->wanted);
    if (r->links)
        r->staging = malloc((size_t)(find_links(r) + 1) * sizeof(float));
    return r->staging && r->messages && r->wanted ? SW_OK : sw_fail_memory("a redistribution");
}

void sw_redistribution_destroy(sw_redistribution *r)
{
    if (!r)
        return;
    free(r->links);
    free(r->staging);
    free(r->messages);
    free(r->wanted);
    free(r);
}

/* ---- Between an array that holds `box`, and the elements `window` of a part of it, packed ---- */

static void pack(float *packed, const float *array, const sw_box *box, const sw_box *part, sw_range window)
{
    for (int64_t at = window.begin, n; at < window.end; at += n, packed += n) {
        sw_range run = sw_box_run(box, part, at);
        n = sw_min(sw_length(run), window.end - at);
        memcpy(packed, array + run.begin, (size_t)n * sizeof *packed);
    }
}

static void unpack(float *array, const float *packed, const sw_box *box, const sw_box *part, sw_range window,
                   bool adds)
{
    for (int64_t at = window.begin, n; at < window.end; at += n, packed += n) {
        sw_range run = sw_box_run(box, part, at);
        n = sw_min(sw_length(run), window.end - at);
        if (!adds)
            memcpy(array + run.begin, packed, (size_t)n * sizeof *packed);
        for (int64_t i = 0; adds && i < n; i++)
            array[run.begin + i] += packed[i];
    }
}

/* ---- Running ---- */

static sw_range window_of(const sw_redistribution *r, const sw_box *box, int64_t first, int receiver)
{
    return sw_overlap((sw_range){first, first + r->window},
                      (sw_range){0, r->wanted[receiver] ? sw_box_size(box) : 0});
}

static sw_message message_for(int peer, bool send, int64_t staged_at, sw_range window)
{
    return (sw_message){peer, send, .offset_bytes = staged_at * (int64_t)sizeof(float),
                        .bytes = sw_length(window) * (int64_t)sizeof(float)};
}

/* Packs what leaves in the window that starts at `first`, and returns the number of messages. */
static size_t prepare_window(sw_redistribution *r, const float *from, int64_t first)
{
    size_t n = 0;
    for (const struct link *link = r->links; link < r->links + r->peers.size; link++) {
        sw_range in = window_of(r, &link->in, first, r->peers.rank),
                 out = window_of(r, &link->out, first, link->rank);
        int64_t out_at = link->staged_at + staged_elements(r, &link->in);
        pack(r->staging + out_at, from, &r->old_box, &link->out, out);
        if (sw_length(in))
            r->messages[n++] = message_for(link->rank, false, link->staged_at, in);
        if (sw_length(out))
            r->messages[n++] = message_for(link->rank, true, out_at, out);
    }
    return n;
}

sw_status sw_redistribution_run(sw_redistribution *r, sw_transport *transport, float *to, const float *from)
{
    bool wanted = to && !gets_zeros(r->to, sw_tensor_layout_replicated(r->from), r->peers.rank);
    if (to && r->to->partial)
        memset(to, 0, (size_t)sw_box_size(&r->new_box) * sizeof *to);
    SW_TRY(sw_transport_all_gather(transport, &wanted, sizeof wanted, r->wanted));
    size_t n_messages;
    for (int64_t first = 0; (n_messages = prepare_window(r, from, first)); first += r->window) {
        sw_status status = sw_transport_exchange(transport, r->messages, n_messages, (void *[]){r->staging});
        if (status != SW_OK) {
            r->staging = NULL;
            return status;
        }
        for (const struct link *link = r->links; to && link < r->links + r->peers.size; link++)
            unpack(to, r->staging + link->staged_at, &r->new_box, &link->in,
                   window_of(r, &link->in, first, r->peers.rank), link->adds);
    }
    return SW_OK;
}

void sw_take_from_whole(const sw_tensor_layout *layout, float *to, const float *from)
{
    int rank = layout->mesh.rank;
    sw_box own = sw_tensor_layout_box(layout, rank),
           whole = sw_tensor_layout_box(&(sw_tensor_layout){layout->mesh, .shape = layout->shape}, rank);
    if (gets_zeros(layout, layout->mesh.dims, rank))
        memset(to, 0, (size_t)sw_box_size(&own) * sizeof *to);
    else
        pack(to, from, &whole, &own, (sw_range){0, sw_box_size(&own)});
}

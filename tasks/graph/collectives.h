/* Every collective node is one operation, an exchange: each peer sends each other a piece of its value,
 * either the whole or that peer's part of one axis, and either adds up what it receives or joins it along
 * another axis. Its derivative is the exchange the other way round. */
#ifndef SW_TASKS_GRAPH_COLLECTIVES_H
#define SW_TASKS_GRAPH_COLLECTIVES_H

#include "mesh/mesh.h"
#include "tasks/graph/graph.h"

/* An axis divided between the peers; or, without cuts, none. */
typedef struct sw_cutting {
    int axis;
    const int64_t *cuts; /* peer i has [cuts[i], cuts[i + 1]) */
} sw_cutting;

static inline sw_range sw_cut_part(sw_cutting cutting, int peer)
{
    return (sw_range){cutting.cuts[peer], cutting.cuts[peer + 1]};
}

/* A shape with the cut axis, if there is one, as long as one peer's part. */
static inline sw_shape sw_cut_shape(sw_shape shape, sw_cutting cutting, int peer)
{
    if (cutting.cuts)
        shape.dims[cutting.axis] = sw_length(sw_cut_part(cutting, peer));
    return shape;
}

enum { SW_ALL_PEERS = -1 };

typedef struct sw_exchange {
    const char *name;
    sw_mesh over;
    sw_shape whole; /* of the value, with neither axis divided */
    sw_cutting split, join;
    int sender;     /* the only one, or SW_ALL_PEERS */
    sw_range nodes; /* the identities of those that go in one collective with this one */
} sw_exchange;

/* The attributes of its nodes and ops are a pointer to an sw_exchange that the graph owns. */
extern const sw_op sw_exchange_op;

static inline const sw_exchange *sw_exchange_of(const void *attributes)
{
    return *(const sw_exchange *const *)attributes;
}

#endif

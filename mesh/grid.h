/* A grid: the places of the job's rank order as a row-major grid with named dimensions. "replicate" comes
 * first and "tensor" last, so the dimension that talks most has the closest links. Plain data. */
#ifndef SW_MESH_GRID_H
#define SW_MESH_GRID_H

#include "mesh/rank_order.h"

enum { SW_GRID_MAX_DIMS = 4, SW_GRID_NAME_BYTES = 24 };

typedef struct sw_grid {
    int n_dims;
    int sizes[SW_GRID_MAX_DIMS];
    char names[SW_GRID_MAX_DIMS][SW_GRID_NAME_BYTES];
    sw_rank_order *order; /* without one, the ranks are in order on one host */
} sw_grid;

/* A set of a grid's dimensions, one bit each. */
typedef unsigned sw_dims;

/* The ranks that differ from one rank along some dimensions only, in row-major order: those that take part in
 * a collective with it. */
typedef struct sw_peers {
    const sw_grid *grid;
    sw_dims dims;
    int rank;
    int size, index; /* how many they are, and which of them `rank` is */
} sw_peers;

/* One dimension, "shard". */
sw_grid sw_grid_plain(int n_ranks);

sw_status sw_grid_check_name(const char *name);

/* In the syntax of sw_mesh_create(). */
sw_status sw_grid_parse(const char *dimensions, int n_ranks, sw_grid *grid);

/* The same, with no names but the three that a trainer gives meaning to. "shard" is always there. */
sw_status sw_grid_parse_roles(const char *dimensions, int n_ranks, sw_grid *grid);

bool sw_grid_equal(const sw_grid *a, const sw_grid *b);
int sw_grid_n_ranks(const sw_grid *grid);
sw_dims sw_grid_all_dims(const sw_grid *grid);

/* The dimension of this name, or the empty set. */
sw_dims sw_grid_dim(const sw_grid *grid, const char *name);

/* The dimensions in a list of names, each of which must be `among` these. An empty list is the empty set. */
sw_status sw_grid_find_dims(const sw_grid *grid, sw_dims among, const char *names, sw_dims *dims);

sw_peers sw_grid_peers(const sw_grid *grid, sw_dims dims, int rank);
int sw_peer_rank(const sw_peers *peers, int index);

/* The peers that are on one host with peer `index`: they stand together. */
sw_range sw_peers_near(const sw_peers *peers, int index);

int sw_grid_host(const sw_grid *grid, int rank);
int sw_grid_n_hosts(const sw_grid *grid);

/* Appends "replicate=2,shard=4". */
void sw_grid_describe(const sw_grid *grid, sw_dims dims, char *text, size_t capacity);

/* Cuts [0, total) into n runs in proportion to `weights`, or evenly if that is NULL. Run i is
 * [cuts[i], cuts[i + 1]), and is within one of its exact length. */
void sw_apportion(int64_t total, const double *weights, int n, int64_t *cuts);

#endif

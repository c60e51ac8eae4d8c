/* A public mesh: some dimensions of a grid, seen from one rank. It is copied by value; only those
 * that the program has are holders of their rank order. */
#ifndef SW_MESH_MESH_H
#define SW_MESH_MESH_H

#include <shardweave/mesh.h>

#include "mesh/grid.h"

struct sw_mesh {
    sw_grid grid;
    sw_dims dims;
    int rank;
    char flat_name[SW_GRID_NAME_BYTES]; /* if not empty, `dims` count as one dimension of this name */
};

/* Allocates a copy for the program, which holds the rank order until sw_mesh_destroy(). */
sw_status sw_mesh_copy(const sw_mesh *made, sw_mesh **mesh);

/* A copy that can outlive the rank order. It knows this rank's coordinates, but not which ranks its peers
 * are. */
sw_mesh sw_mesh_detached(const sw_mesh *mesh);

/* The grid's dimensions that make the mesh's of this name; the empty set if it has none such. */
sw_dims sw_mesh_dim(const sw_mesh *mesh, const char *name);

/* Appends "replicate=2,shard=4". */
void sw_mesh_describe(const sw_mesh *mesh, char *text, size_t capacity);

static inline bool sw_mesh_is_flat(const sw_mesh *mesh)
{
    return *mesh->flat_name;
}

/* They point into `mesh`. */
static inline sw_peers sw_mesh_peers(const sw_mesh *mesh)
{
    return sw_grid_peers(&mesh->grid, mesh->dims, mesh->rank);
}

#endif

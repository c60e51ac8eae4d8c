#include "mesh/mesh.h"

#include "base/random.h"
#include "base/text.h"

#include <stdlib.h>

sw_status sw_mesh_copy(const sw_mesh *made, sw_mesh **mesh)
{
    *mesh = malloc(sizeof **mesh);
    if (!*mesh)
        return sw_fail_memory("a mesh");
    **mesh = *made;
    sw_rank_order_hold(made->grid.order);
    return SW_OK;
}

sw_status sw_mesh_slice(const sw_mesh *mesh, const char *names, sw_mesh **slice)
{
    if (!mesh || !names || !slice)
        return sw_fail(SW_ERR_ARGUMENT, "sw_mesh_slice: an argument is NULL");
    *slice = NULL;
    if (sw_mesh_is_flat(mesh))
        return sw_fail(SW_ERR_ARGUMENT, "the mesh '%s' is flattened; slice the one that it was made of",
                       mesh->flat_name);
    sw_mesh made = *mesh;
    SW_TRY(sw_grid_find_dims(&mesh->grid, mesh->dims, names, &made.dims));
    return sw_mesh_copy(&made, slice);
}

sw_status sw_mesh_flatten(const sw_mesh *mesh, const char *name, sw_mesh **flat)
{
    if (!mesh || !name || !flat)
        return sw_fail(SW_ERR_ARGUMENT, "sw_mesh_flatten: an argument is NULL");
    *flat = NULL;
    SW_TRY(sw_grid_check_name(name));
    if (!mesh->dims)
        return sw_fail(SW_ERR_ARGUMENT, "the mesh has no dimension to flatten into '%s'", name);
    sw_mesh made = *mesh;
    memcpy(made.flat_name, name, strlen(name) + 1);
    return sw_mesh_copy(&made, flat);
}

void sw_mesh_destroy(sw_mesh *mesh)
{
    if (mesh)
        sw_rank_order_destroy(mesh->grid.order);
    free(mesh);
}

sw_mesh sw_mesh_detached(const sw_mesh *mesh)
{
    sw_mesh copy = *mesh;
    copy.rank = sw_grid_peers(&mesh->grid, sw_grid_all_dims(&mesh->grid), mesh->rank).index;
    copy.grid.order = NULL;
    return copy;
}

int sw_mesh_n_dims(const sw_mesh *mesh)
{
    return !mesh ? 0 : sw_mesh_is_flat(mesh) ? 1 : __builtin_popcount(mesh->dims);
}

const char *sw_mesh_dim_name(const sw_mesh *mesh, int dim)
{
    if (mesh && sw_mesh_is_flat(mesh))
        return dim == 0 ? mesh->flat_name : NULL;
    for (int d = 0; mesh && d < mesh->grid.n_dims; d++)
        if (mesh->dims >> d & 1U && dim-- == 0)
            return mesh->grid.names[d];
    return NULL;
}

sw_dims sw_mesh_dim(const sw_mesh *mesh, const char *name)
{
    if (sw_mesh_is_flat(mesh))
        return strcmp(name, mesh->flat_name) == 0 ? mesh->dims : 0;
    return sw_grid_dim(&mesh->grid, name) & mesh->dims;
}

void sw_mesh_describe(const sw_mesh *mesh, char *text, size_t capacity)
{
    if (sw_mesh_is_flat(mesh))
        sw_append(text, capacity, "%s=%d", mesh->flat_name, sw_mesh_size(mesh, NULL));
    else
        sw_grid_describe(&mesh->grid, mesh->dims, text, capacity);
}

static sw_peers peers_along(const sw_mesh *mesh, const char *name)
{
    sw_dims dims = !mesh ? 0 : name ? sw_mesh_dim(mesh, name) : mesh->dims;
    return mesh && (dims || !name) ? sw_grid_peers(&mesh->grid, dims, mesh->rank) : (sw_peers){.index = -1};
}

int sw_mesh_size(const sw_mesh *mesh, const char *name)
{
    return peers_along(mesh, name).size;
}

int sw_mesh_index(const sw_mesh *mesh, const char *name)
{
    return peers_along(mesh, name).index;
}

int sw_mesh_rank(const sw_mesh *mesh, int index)
{
    sw_peers peers = peers_along(mesh, NULL);
    return index >= 0 && index < peers.size ? sw_peer_rank(&peers, index) : -1;
}

void sw_mesh_part(const sw_mesh *mesh, int64_t total, int64_t *first, int64_t *count)
{
    sw_peers peers = peers_along(mesh, NULL);
    sw_range part = mesh && total > 0 ? sw_part(total, peers.size, peers.index) : (sw_range){0};
    if (first)
        *first = part.begin;
    if (count)
        *count = sw_length(part);
}

bool sw_mesh_equal(const sw_mesh *a, const sw_mesh *b)
{
    return a && b && sw_grid_equal(&a->grid, &b->grid) && a->dims == b->dims &&
           strcmp(a->flat_name, b->flat_name) == 0 && sw_mesh_rank(a, 0) == sw_mesh_rank(b, 0);
}

uint64_t sw_mesh_hash(const sw_mesh *mesh)
{
    if (!mesh)
        return 0;
    uint64_t hash = sw_random_named(sw_random(mesh->dims, (uint64_t)sw_mesh_rank(mesh, 0)), mesh->flat_name);
    for (int d = 0; d < mesh->grid.n_dims; d++)
        hash = sw_random(sw_random_named(hash, mesh->grid.names[d]), (uint64_t)mesh->grid.sizes[d]);
    return hash;
}

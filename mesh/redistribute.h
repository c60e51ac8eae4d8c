/* Moving a tensor from one layout to another, between steps. */
#ifndef SW_MESH_REDISTRIBUTE_H
#define SW_MESH_REDISTRIBUTE_H

#include "mesh/tensor_layout.h"
#include "mesh/transport.h"

enum { SW_STAGING_BYTES = 16 << 20 };

/* Made before the ranks agree to go ahead, so that running it cannot fail on one of them alone. */
typedef struct sw_redistribution sw_redistribution;

/* The layouts have the same mesh and shape, and must outlive it. Every rank gives the same `staging_bytes`.
 */
sw_status sw_redistribution_create(const sw_tensor_layout *to, const sw_tensor_layout *from,
                                   int64_t staging_bytes, sw_redistribution **redistribution);
void sw_redistribution_destroy(sw_redistribution *redistribution);

/* Collective over the whole job. `from` and `to` hold this rank's boxes and do not overlap. A rank that wants
 * nothing passes NULL for `to`. After a failure MPI may still use the staging, which is then never freed. */
sw_status sw_redistribution_run(sw_redistribution *redistribution, sw_transport *transport, float *to,
                                const float *from);

/* Without communication, where `from` is the whole tensor. */
void sw_take_from_whole(const sw_tensor_layout *layout, float *to, const float *from);

#endif

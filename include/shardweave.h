/* Shardweave: sharded training as a StarPU task graph.
 *
 * A program declares its model as a graph (graph.h, ops.h) and creates a context on each rank (context.h). It
 * passes both to a trainer (trainer.h), which plans a training step once and then runs that plan for each
 * batch.
 *
 * These conventions hold in every header:
 * - A call that can fail returns an sw_status, and sw_last_error() then gives the reason. The library never
 *   exits, aborts or prints.
 * - A call marked "Collective" must be made by every rank, in the same order, and returns the same status and
 *   message on all of them. All other calls are local.
 * - A call returns when its work is done, unless its comment says that it only starts the work.
 * - A struct whose first field is `size` may grow in later releases. Set that field to the struct's sizeof.
 *   Leave any field that you do not need at zero, which always selects the default.
 * - The library copies what it keeps, so the strings and arrays that you pass need only stay valid during the
 *   call.
 * - When a call creates a handle, the caller owns it and frees it with the matching destroy call. Destroying
 *   NULL does nothing.
 * - Only one thread at a time may use a handle. */
#ifndef SHARDWEAVE_H
#define SHARDWEAVE_H

#include <shardweave/chat.h>
#include <shardweave/checkpoint.h>
#include <shardweave/collectives.h>
#include <shardweave/context.h>
#include <shardweave/custom.h>
#include <shardweave/data.h>
#include <shardweave/generate.h>
#include <shardweave/graph.h>
#include <shardweave/hub.h>
#include <shardweave/insight.h>
#include <shardweave/mesh.h>
#include <shardweave/mirror.h>
#include <shardweave/model.h>
#include <shardweave/ops.h>
#include <shardweave/outputs.h>
#include <shardweave/packing.h>
#include <shardweave/settings.h>
#include <shardweave/status.h>
#include <shardweave/tensor.h>
#include <shardweave/tokenizer.h>
#include <shardweave/topology.h>
#include <shardweave/trainer.h>
#include <shardweave/types.h>

#endif

/* Shardweave: sharded training as a StarPU task graph.
 *
 * Declare a model as a graph (graph.h, ops.h), start a context on each rank (context.h), and hand both to
 * a trainer (trainer.h), which plans the step once and then runs it.
 *
 * Conventions of every header:
 * - A call that can fail returns an sw_status, and sw_last_error() then says why. The library never exits,
 *   aborts or prints.
 * - A call marked "Collective" is made by every rank, in the same order, and gives all of them the same
 *   status and message. The others are local.
 * - A struct whose first field is `size` may grow in later releases. Set that field to the struct's sizeof
 *   and leave the fields that you don't care about at zero, which always means the default.
 * - The library copies what it keeps: strings and arrays need only live through the call.
 * - A handle is used by one thread at a time. Destroying NULL does nothing. */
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

/* This header is for programs that use StarPU themselves. shardweave.h does not include it. */
#ifndef SHARDWEAVE_STARPU_H
#define SHARDWEAVE_STARPU_H

#include <shardweave/custom.h>
#include <starpu.h>

SW_BEGIN_DECLS

/* An operation whose kernels are StarPU codelets. A codelet's cpu_funcs[0] is called on each tile, from
 * within one of the library's tasks, and receives the node's attributes as its cl_arg. The rules for kernels
 * in custom.h apply.
 *
 * A codelet's access modes determine what each buffer holds. The STARPU_R buffers hold what the pass reads,
 * and the STARPU_W buffers hold what it writes, in this order:
 *
 *              reads                                         writes
 *   forward    the inputs                                    the result, then `extra` if there is one
 *   backward   the result's gradient, then what is saved:    the gradient of each float input
 *              inputs, the result, `extra`
 *
 * A STARPU_RW buffer takes the next place in both lists. It is the array that is written, and starts as a
 * copy of the array that is read. The exception is the gradient of an input taken whole, which is a sum that
 * the codelet adds to. Its buffer must be STARPU_RW, and takes no place in the list of reads. */
typedef struct sw_starpu_operation {
    size_t size;
    const sw_operation *operation;                   /* everything except its kernels is used */
    const struct starpu_codelet *forward, *backward; /* backward may be NULL */

    /* By default, a buffer is a matrix with the tile's NY rows and NX elements in each row. For an input
     * taken whole, NX is the size of its last axis. If this is set, each buffer is a vector of all those
     * elements instead. */
    bool vectors;
} sw_starpu_operation;

/* Works like sw_apply(). `cl_arg` may come from starpu_codelet_pack_args(). It is copied, and the codelets
 * must not write to it. */
SW_API sw_value *sw_apply_starpu(sw_graph *graph, const sw_starpu_operation *operation,
                                 sw_value *const *inputs, const void *cl_arg, size_t cl_arg_bytes);

/* Returns the `shardweave` scheduling policy, for a program that starts StarPU itself. The program puts it in
 * the `sched_policy` field of the starpu_conf that it gives to starpu_init(). It may be called before any
 * context exists, and the result is never freed.
 *
 * The policy serves StarPU's initial scheduling context, and no other. It runs the program's own tasks by
 * their priorities, among the library's, whose priorities are positive. StarPU prefers a policy that
 * STARPU_SCHED names and warns about a name that it does not know, so leave that variable unset. */
SW_API struct starpu_sched_policy *sw_starpu_policy(void);

SW_END_DECLS

#endif

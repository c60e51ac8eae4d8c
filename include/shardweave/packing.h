/* Packed sequences. Samples of different lengths are laid end to end, so that a step spends no time on
 * padding.
 *
 * A packed graph describes one position of a sample, so you declare it as if sequences had the length 1: ids
 * have the shape [1], and activations have [1, C]. Three operations look beyond that position. Attention
 * covers the whole sample that the position belongs to, and sw_positions() and sw_rope() count from the start
 * of that sample. A sum, mean, slice, gather, concatenation, softmax or custom operation along the positions
 * is refused.
 *
 * Results and dropout masks equal those of a padded graph, in which the samples are padded to the length
 * given to sw_graph_pack(), and attention and the loss ignore the padding.
 *
 * If a term of the loss is the cross-entropy of a linear layer's result against an input, the layer and the
 * cross-entropy run only at the positions whose target is not SW_IGNORE. If several such terms take their
 * targets from different inputs, this applies only to the first input. */
#ifndef SHARDWEAVE_PACKING_H
#define SHARDWEAVE_PACKING_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

/* Turns an empty graph into a packed graph, for samples of 1 to `seq_len` positions. A packed graph cannot
 * have callbacks or collectives of its own. */
SW_API void sw_graph_pack(sw_graph *graph, int64_t seq_len);

/* Divides the next batch among the ranks and into micro-batches, so that they get about equal work. With a
 * packed graph, call this instead of sw_trainer_samples() before each step, evaluation or forward run. The
 * call is local, but every rank must pass the same numbers. It waits if two steps are in flight.
 *
 * lengths[i] is the number of positions in the job's i-th sample. n_targets[i] is the number of those that
 * have a target. It only helps to estimate the work, so `n_targets` may be NULL.
 *
 * The call sets *n_own to the number of this rank's samples, and writes their indices to `own`, which must
 * have room for `n_samples` entries. The step's inputs must hold the positions of these samples end to end,
 * in that order. The outputs of sw_trainer_forward() are laid out in the same way. */
SW_API sw_status sw_trainer_pack(sw_trainer *trainer, int64_t n_samples, const int64_t *lengths,
                                 const int64_t *n_targets, int64_t *own, int64_t *n_own);

SW_END_DECLS

#endif

/* Packed sequences: samples of different lengths that lie end to end, so that a step computes no padding.
 *
 * A packed graph describes one position of a sample, so it is declared as for sequences of length 1: ids have
 * the shape [1], and activations [1, C]. Three operations see further. Attention covers the whole of the
 * position's own sample, and sw_positions() and sw_rope() count from that sample's start. A sum, mean, slice,
 * gather, concatenation, softmax or own operation along the positions is refused. Results and dropout masks
 * are those of a graph whose samples are padded to the length that sw_graph_pack() is given, and whose
 * attention and loss do not see the padding.
 *
 * If a term of the loss is the cross-entropy of a linear layer against an input, those two run only at the
 * positions whose target is not SW_IGNORE. Where such terms have different inputs, that holds for the first.
 */
#ifndef SHARDWEAVE_PACKING_H
#define SHARDWEAVE_PACKING_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

/* Makes an empty graph a packed one, for samples of 1 to `seq_len` positions. Such a graph cannot have
 * callbacks or collectives of its own. */
SW_API void sw_graph_pack(sw_graph *graph, int64_t seq_len);

/* Divides the next batch between the ranks and into micro-batches, so that they have about equal work. A
 * trainer of a packed graph needs this call before each step, evaluation or forward pass, in the place of
 * sw_trainer_samples(). It sends no message, but every rank must give the same numbers. It waits if two steps
 * are in flight.
 *
 * lengths[i] counts the positions of the job's i-th sample. n_targets[i] counts those that have a target,
 * which only helps to estimate the work; `n_targets` may be NULL.
 *
 * `own`, which has room for `n_samples`, gets the numbers of this rank's *n_own samples. The step's inputs
 * hold their positions end to end in that order, and so do the outputs of sw_trainer_forward(). */
SW_API sw_status sw_trainer_pack(sw_trainer *trainer, int64_t n_samples, const int64_t *lengths,
                                 const int64_t *n_targets, int64_t *own, int64_t *n_own);

SW_END_DECLS

#endif

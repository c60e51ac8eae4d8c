/* What the manual's fragments of C take to be declared already. */
#include <inttypes.h>
#include <shardweave.h>
#include <shardweave/starpu.h>
#include <stdio.h>
#include <stdlib.h>

extern sw_status status;
extern sw_context *context;
extern sw_graph *graph, *g;
extern sw_trainer *trainer;
extern sw_mesh *mesh, *tensor, *slice, *data;
extern sw_tensor *a, *b;
extern sw_value *x, *w, *up, *down, *qkv, *logits, *terms, *ce_a, *ce_b, *aux;
extern sw_step_result result;
extern sw_shape shape;
extern int rank;
extern int64_t n_samples, n_heads, n_steps, step, first, count, offsets[];
extern float factor, shard[], mask[], whole[], images[], my_logits[];
extern const void *const *inputs, *const *whole_batch;
extern FILE *file;
extern struct starpu_codelet scal_cl;

/* Where the weights that are being saved come from: a trainer's shards, or a checkpoint. */
#ifndef SW_MODELS_SOURCE_H
#define SW_MODELS_SOURCE_H

#include <shardweave/trainer.h>

typedef struct sw_weights_source {
    sw_context *context;

    /* Collective. The elements [first, first + count) of a parameter; `out` is NULL but on rank 0. */
    sw_status (*read)(void *user, const char *parameter, int64_t first, int64_t count, float *out);
    void *user;
} sw_weights_source;

sw_weights_source sw_weights_of(sw_trainer *trainer);

#endif

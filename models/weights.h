/* Parameters to and from safetensors files, whatever their graph. */
#ifndef SW_MODELS_WEIGHTS_H
#define SW_MODELS_WEIGHTS_H

#include <shardweave/trainer.h>

#include "formats/safetensors.h"
#include "models/lora.h"

/* Extends a digest by a few values from a tensor's middle. Fails if it is not of a type that weights have. */
sw_status sw_weights_sample(const sw_safetensors *set, const sw_stored_tensor *tensor, uint64_t *digest);

/* A file that rank 0 writes. It is zeroed on the other ranks. */
typedef struct sw_weights_file {
    sw_safetensors_writer writer;
    float *run;
} sw_weights_file;

/* On rank 0. Starts a draft for the parameters of `graph`, in their order. Close it even after a failure. */
sw_status sw_weights_begin(sw_weights_file *file, const sw_graph *graph, const char *folder, const char *name,
                           sw_dtype dtype);

/* The same for any list of tensors. */
sw_status sw_weights_begin_with(sw_weights_file *file, const sw_tensor_entry *tensors, size_t n_tensors,
                                const char *folder, const char *name, sw_dtype dtype);

/* Collective. Writes a parameter as the next tensor, with an adapter's update unless that is NULL. */
sw_status sw_weights_append(sw_weights_file *file, const sw_weights_source *source, const char *parameter,
                            int64_t n_elements, const sw_lora_update *update);
void sw_weights_close(sw_weights_file *file);

#endif

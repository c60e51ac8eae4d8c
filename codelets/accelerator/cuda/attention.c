/* cuDNN's kernels for attention. Compiling one takes about a second, so each is kept until the device closes.
 */
#include "codelets/accelerator/cuda/attention_graphs.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct kernel {
    sw_attention_form form;
    sw_fusion fusion;
    struct kernel *next;
} kernel;

/* One trainer may be created while the worker runs another's step. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static kernel *kernels;
static int64_t version;

static sw_status compile(kernel *made)
{
    int index = 0;
    struct cudaDeviceProp facts;
    SW_TRY(SW_CUDA(cudaGetDevice, &index));
    SW_TRY(SW_CUDA(cudaGetDeviceProperties, &facts, index));
    SW_TRY(sw_fusions_open(NULL, &version));
    return sw_compile_attention(&made->fusion, &made->form, version, facts.major);
}

static sw_status find_kernel(const sw_attention_form *form, const kernel **found)
{
    SW_TRY(sw_cuda_enter());
    for (*found = kernels; *found; *found = (*found)->next)
        if (memcmp(&(*found)->form, form, sizeof *form) == 0)
            return SW_OK;
    kernel *made = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("a kernel of cuDNN");
    made->form = *form;
    made->next = kernels;
    sw_status status = compile(made);
    if (status == SW_OK) {
        *found = kernels = made;
    } else {
        sw_fusion_clear(&made->fusion);
        free(made);
    }
    return status;
}

sw_status sw_cudnn_prepare(const sw_attention_form *form)
{
    const kernel *found = NULL;
    pthread_mutex_lock(&mutex);
    sw_status status = find_kernel(form, &found);
    pthread_mutex_unlock(&mutex);
    return status;
}

static sw_status run(sw_stream *stream, const sw_attention_launch *l)
{
    const kernel *found = NULL;
    SW_TRY(find_kernel(&l->form, &found));
    /* Before 9.18, the backward pass on Hopper reads parts of its workspace that no packed sample has
     * written. */
    if (version < 91800 && l->form.backward && sw_is_packed_form(&l->form)) {
        sw_stream_zero(&stream->base, l->workspace, sw_attention_layout_of(&l->form).library_bytes);
        SW_TRY(sw_stream_flush(&stream->base));
    }
    void *addresses[SW_N_ATTENTION_OPERANDS] = {
        [SW_AT_SCALE] = &(float){l->scale},
        [SW_AT_HIDDEN] = &(float){version < 91000 ? -FLT_MAX : -INFINITY},
        [SW_AT_GAIN] = &(float){l->dropout < 1 ? 1 / (1 - l->dropout) : 0},
        [SW_AT_INVERSE_GAIN] = &(float){1 - l->dropout},
        [SW_AT_WINDOW] = &(int32_t){(int32_t)l->form.window}};
    memcpy(addresses, l->arrays, sizeof l->arrays);
    return sw_fusion_run(&found->fusion, stream->driver->queue(), addresses, l->workspace);
}

sw_status sw_cudnn_attend(sw_stream *stream, const sw_attention_launch *launch)
{
    pthread_mutex_lock(&mutex);
    sw_status status = run(stream, launch);
    pthread_mutex_unlock(&mutex);
    return status == SW_OK ? SW_OK
                           : sw_fail(status, "%s; SHARDWEAVE_ISA=plain does without cuDNN", sw_last_error());
}

void sw_cudnn_close(void)
{
    for (kernel *next; kernels; kernels = next) {
        next = kernels->next;
        sw_fusion_clear(&kernels->fusion);
        free(kernels);
    }
    sw_fusions_close();
}

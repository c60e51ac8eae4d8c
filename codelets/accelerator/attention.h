/* Attention on an accelerator: by cuDNN where that applies, and otherwise by our own kernels. */
#ifndef SW_CODELETS_ACCELERATOR_ATTENTION_H
#define SW_CODELETS_ACCELERATOR_ATTENTION_H

#include "codelets/accelerator/launch.h"

/* Returns what a call of a codelet with SW_ATTENDS comes to. */
sw_attention_call sw_attention_call_of(const sw_call *call);

/* ---- For planning, which needs no device. Only the alignment of addresses matters. ---- */

typedef struct sw_attention_needs {
    bool by_cudnn;
    const char *obstacle;   /* why not, if the device could have cuDNN; otherwise NULL */
    int64_t n_launches;     /* of our kernels, and calls of cuDNN */
    int64_t mask_bytes;     /* of dropout's masks, as far as queries see them */
    sw_attention_room room; /* which also serves calls with fewer samples, and every mode */
} sw_attention_needs;

sw_attention_needs sw_attention_needs_of(const sw_device *device, int64_t isa, const sw_attention_call *call);

/* ---- With an open device ---- */

/* Has cuDNN compile the kernels of a call that is meant for it. It fails, saying why, if cuDNN is missing or
 * refuses one. */
sw_status sw_attention_prepare(const sw_device *device, const sw_attention_call *call,
                               sw_attention_mode mode);

/* Gives a worker its mode, and the memory that its calls need, which is aligned to SW_DEVICE_ALIGNMENT. */
sw_status sw_attention_set_up(sw_worker *worker, void *memory, sw_attention_room room,
                              sw_attention_mode mode);

/* If cuDNN refuses a shape that was not prepared, such as a short last batch's, our own kernels take the
 * call. */
sw_status sw_attend(sw_worker *worker, const sw_attention_call *call);

#endif

#include "codelets/accelerator/cuda/cuda.h"

sw_status sw_cudnn_attend(sw_stream *stream, const sw_attention_arguments *problem, bool *done)
{
    (void)stream, (void)problem;
    *done = false;
    return SW_OK;
}

void sw_cudnn_close(void)
{
}

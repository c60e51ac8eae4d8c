#include "codelets/accelerator/cuda/cuda.h"

sw_status sw_cudnn_prepare(const sw_attention_form *form)
{
    (void)form;
    return sw_fail(SW_ERR_UNSUPPORTED, "this build has no cuDNN");
}

sw_status sw_cudnn_attend(sw_stream *stream, const sw_attention_launch *launch)
{
    (void)stream;
    return sw_cudnn_prepare(&launch->form);
}

void sw_cudnn_close(void)
{
}

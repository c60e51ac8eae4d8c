/* Attention on an accelerator. */
#ifndef SW_CODELETS_ACCELERATOR_ATTENTION_H
#define SW_CODELETS_ACCELERATOR_ATTENTION_H

#include "codelets/accelerator/launch.h"

/* Backward if the problem has a d_out. */
sw_status sw_attend(sw_worker *worker, const sw_attention_arguments *problem);

#endif

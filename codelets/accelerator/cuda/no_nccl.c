#include "codelets/accelerator/cuda/cuda.h"

static sw_status load(void)
{
    return sw_fail(SW_ERR_UNSUPPORTED, "this build has no NCCL, as configure found no nccl.h; "
                                       "SHARDWEAVE_NCCL=0 sends everything through the host and MPI");
}

static void leave(double patience_s)
{
    (void)patience_s;
}

const sw_fabric sw_nccl = {"NCCL", load, .leave = leave};

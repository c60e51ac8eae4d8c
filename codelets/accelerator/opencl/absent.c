#include "codelets/accelerator/driver.h"

static sw_status list(sw_accelerator all[SW_MOST_ACCELERATORS], int *n)
{
    (void)all;
    *n = 0;
    return sw_fail(SW_ERR_UNSUPPORTED, "this build has no OpenCL; ./bootstrap --with-opencl adds it");
}

const sw_driver sw_opencl_driver = {.list = list};

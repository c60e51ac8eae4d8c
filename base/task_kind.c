#include "base/task_kind.h"

const char *sw_task_kind_name(sw_task_kind kind)
{
    static const char *const names[SW_N_TASK_KINDS] = {"unshard",        "forward", "backward",
                                                       "reduce-scatter", "norm",    "update"};
    return names[kind];
}

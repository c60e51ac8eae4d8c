#include "settings/policy_names.h"

#include <starpu.h>
#include <string.h>

/* heteroprio is left out, because it aborts unless the program has sorted its tasks into buckets for it. */
const char *sw_policy_name(size_t index)
{
    if (index == 0)
        return "shardweave";
    struct starpu_sched_policy **stock = starpu_sched_get_predefined_policies();
    while (*stock && (strcmp((*stock)->policy_name, "heteroprio") == 0 || --index > 0))
        stock++;
    return *stock ? (*stock)->policy_name : NULL;
}

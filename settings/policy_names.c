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

bool sw_policy_is_built_in(const char *name)
{
    size_t index = 0;
    while (sw_policy_name(index) && strcmp(name, sw_policy_name(index)) != 0)
        index++;
    return sw_policy_name(index) != NULL;
}

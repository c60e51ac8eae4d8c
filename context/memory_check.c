/* Keeping what the planner does not lay out, such as text that is being tokenized, within the budget. */
#include "context/context.h"

#include "base/numbers.h"
#include "context/memory_loan.h"
#include "mesh/host_memory.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <malloc.h>

/* For small allocations, which nobody asks about. */
#define MARGIN_BYTES (4 * SW_MIB)

static _Atomic int64_t context_budget_bytes, context_shared_bytes;

void sw_memory_set_budget(int64_t bytes, int64_t shared_bytes)
{
    context_budget_bytes = bytes;
    context_shared_bytes = shared_bytes;
}

static int64_t find_budget(void)
{
    int64_t bytes = context_budget_bytes;
    sw_settings *settings;
    if (bytes > 0 || sw_settings_create(&settings) != SW_OK)
        return bytes;
    bytes = sw_settings_config(settings)->memory_bytes;
    sw_settings_destroy(settings);
    return bytes == SW_AUTO ? sw_default_budget_bytes(1, 1) : bytes;
}

/* MPI's shared memory counts in full, also the pages that this process has yet to touch. */
static int64_t find_taken(void)
{
    int64_t shared_bytes = context_shared_bytes;
    int64_t untouched_bytes = shared_bytes > 0 ? sw_max(0, shared_bytes - sw_resident_shared_bytes()) : 0;
    untouched_bytes += sw_memory_loans_untouched_bytes(); /* first, as they may be becoming resident */
    return sw_resident_bytes() + untouched_bytes + MARGIN_BYTES;
}

int64_t sw_memory_room_at_once(void)
{
    return sw_max(0, find_budget() - find_taken());
}

int64_t sw_memory_room(void)
{
    sw_memory_loans_await();
    return sw_memory_room_at_once();
}

sw_status sw_memory_check(int64_t bytes, const char *what)
{
    if (bytes < 0 || !what)
        return sw_fail(SW_ERR_ARGUMENT, "sw_memory_check: bytes is negative, or what is NULL");
    if (bytes <= sw_memory_room_at_once())
        return SW_OK;
    malloc_trim(0);
    if (bytes <= sw_memory_room())
        return SW_OK;
    int64_t wanted_mib = bytes / SW_MIB + sw_ceil_div(bytes % SW_MIB + find_taken(), SW_MIB);
    return sw_fail(SW_ERR_MEMORY,
                   "%s does not fit the memory budget of %" PRId64 " MiB: the process would need %" PRId64
                   " MiB or more; make it smaller, or raise SHARDWEAVE_MEMORY",
                   what, find_budget() / SW_MIB, wanted_mib);
}

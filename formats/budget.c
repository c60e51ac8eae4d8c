#include "formats/budget.h"

#include <shardweave/context.h>

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

/* glibc maps a block of MAPPED_BYTES or more by itself, and moves it by remapping. Pages that are never
 * touched cost nothing. */
enum { SMALL_BYTES = 1 << 20, MAPPED_BYTES = 32 << 20 };

static _Thread_local size_t unasked_bytes;
static _Thread_local int n_suspensions;

void sw_budget_start(void)
{
    unasked_bytes = 0;
}

void sw_budget_suspend(bool suspends)
{
    n_suspensions += suspends ? 1 : -1;
}

static sw_status ask(size_t bytes, const char *what)
{
    return n_suspensions > 0 ? SW_OK : sw_memory_check(bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes, what);
}

sw_status sw_budget_take(size_t bytes, const char *what)
{
    if (bytes < SMALL_BYTES - unasked_bytes) {
        unasked_bytes += bytes;
        return SW_OK;
    }
    unasked_bytes = 0;
    return ask(bytes, what);
}

void *sw_resize_in_place(void *block, size_t bytes)
{
    return realloc(block, bytes > SMALL_BYTES && bytes < MAPPED_BYTES ? MAPPED_BYTES : bytes);
}

/* A large list grows in short steps. Each is made resident at once, so that the next request sees it. */
sw_status sw_budget_reserve(void *items, size_t *capacity, size_t wanted, size_t item_bytes, const char *what)
{
    if (wanted <= *capacity || wanted <= SMALL_BYTES / 2 / item_bytes)
        return sw_list_reserve(items, capacity, wanted, item_bytes) ? SW_OK : sw_fail_memory(what);
    if (wanted > SIZE_MAX / 2 / item_bytes)
        return sw_fail_memory(what);
    size_t larger = wanted + *capacity / 16, held_bytes = *capacity * item_bytes;
    size_t added_bytes = larger * item_bytes - held_bytes;
    if (larger * item_bytes > SMALL_BYTES)
        SW_TRY(ask(added_bytes, what));
    char *array;
    memcpy((void *)&array, items, sizeof array);
    array = sw_resize_in_place(array, larger * item_bytes);
    if (!array)
        return sw_fail_memory(what);
    memset(array + held_bytes, 0, added_bytes);
    memcpy(items, (void *)&array, sizeof array);
    *capacity = larger;
    return SW_OK;
}

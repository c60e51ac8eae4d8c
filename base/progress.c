#include "base/progress.h"

#include <stdatomic.h>

static _Atomic uint64_t count;

void sw_note_progress(void)
{
    atomic_fetch_add_explicit(&count, 1, memory_order_relaxed);
}

uint64_t sw_progress_count(void)
{
    return atomic_load_explicit(&count, memory_order_relaxed);
}

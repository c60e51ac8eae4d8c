/* The printout of the Allocate pass. */
#include "tasks/allocate/allocate.h"

void sw_allocation_print(const sw_grouped *grouped, const sw_allocation *allocation, FILE *out)
{
    static const char *const pools[SW_N_POOLS] = {[SW_POOL_STATE] = "state",
                                                  [SW_POOL_WEIGHTS] = "weights",
                                                  [SW_POOL_EXCHANGE] = "exchange",
                                                  [SW_POOL_WORK] = "work"};
    fputs("# the pools, and each buffer of any routine with its slot; a life counts tasks and calls\n", out);
    for (int pool = 0; pool < SW_N_POOLS; pool++)
        fprintf(out, "pool %s: %lld bytes\n", pools[pool], (long long)allocation->pool_bytes[pool]);
    SW_EACH (buffer, grouped->buffers) {
        if (sw_length(buffer->life) == 0)
            continue;
        fprintf(out, "b%td: %lld bytes in slot %d of %lld, %s", buffer - grouped->buffers.at,
                (long long)buffer->bytes, buffer->slot, (long long)allocation->slot_bytes.at[buffer->slot],
                pools[buffer->pool]);
        if (buffer->pool != SW_POOL_STATE)
            fprintf(out, ", lives from %lld to %lld", (long long)buffer->life.begin,
                    (long long)buffer->life.end);
        if (buffer->continues_as)
            fprintf(out, ", and is b%d in the next micro-batch", buffer->continues_as);
        fputc('\n', out);
    }
}

#include "tasks/checkpoint/spool.h"

#include "mesh/host_memory.h"
#include "tasks/checkpoint/chunk.h"
#include "tasks/choice/trial.h"

#include <sys/mman.h>

/* The plan's peak stays free, and so does whatever of it may not be resident yet, which is all but its
 * tensors. A budget does not know of other programs, so they keep half of what the host has available. */
static int64_t find_spare_bytes(const sw_trainer *trainer)
{
    const sw_context *context = trainer->context;
    int64_t peak_bytes = sw_plan_peak_bytes(&trainer->job, &trainer->plan);
    int64_t by_plan = context->budget_bytes - trainer->process_bytes - peak_bytes - sw_memory_loans_bytes();
    int64_t by_process = sw_memory_room_at_once() - (peak_bytes - trainer->plan.host_bytes);
    int n_processes =
        sw_ranks_on_host(context->localities, context->n_ranks, context->rank) + context->n_outsiders;
    int64_t by_host = sw_available_memory_bytes() / 2 / n_processes;
    return sw_max(0, sw_min(sw_min(by_plan, by_process), by_host));
}

void sw_spool_reserve(sw_spool *spool, const sw_trainer *trainer, int64_t part_bytes)
{
    int64_t n_chunks =
        sw_min(sw_ceil_div(part_bytes, SW_CHUNK_BYTES), find_spare_bytes(trainer) / SW_CHUNK_BYTES);
    *spool = (sw_spool){sw_memory_loan_take(n_chunks * SW_CHUNK_BYTES), .total_bytes = part_bytes};
}

void sw_spool_open(sw_spool *spool)
{
    void *ring = spool->loan.bytes ? mmap(NULL, (size_t)spool->loan.bytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
                                   : MAP_FAILED;
    if (ring == MAP_FAILED) {
        sw_memory_loan_return(&spool->loan);
        return;
    }
    spool->ring = ring;
    spool->capacity = spool->loan.bytes;
    sw_memory_loan_note_resident(&spool->loan);
}

void sw_spool_close(sw_spool *spool)
{
    if (spool->ring)
        munmap(spool->ring, (size_t)spool->capacity);
    sw_memory_loan_return(&spool->loan);
    *spool = (sw_spool){0};
}

int64_t sw_spool_put(sw_spool *spool, const void *data, int64_t bytes)
{
    int64_t at = spool->n_put % spool->capacity;
    int64_t n = sw_min(bytes, spool->capacity - sw_max(at, spool->n_put - spool->n_taken));
    memcpy(spool->ring + at, data, (size_t)n);
    spool->n_put += n;
    return n;
}

int64_t sw_spool_take(sw_spool *spool, void *out)
{
    char *oldest = spool->ring + spool->n_taken % spool->capacity;
    int64_t n = sw_min(SW_CHUNK_BYTES, spool->n_put - spool->n_taken);
    memcpy(out, oldest, (size_t)n);
    if (spool->n_taken + spool->capacity >= spool->total_bytes)
        madvise(oldest, SW_CHUNK_BYTES, MADV_DONTNEED);
    spool->n_taken += n;
    return n;
}

#include "context/memory_loan.h"

#include "base/clock.h"

static const double NAP_S = 5e-3;

static _Atomic int64_t all_bytes, all_untouched_bytes;

sw_memory_loan sw_memory_loan_take(int64_t bytes)
{
    all_bytes += bytes;
    all_untouched_bytes += bytes;
    return (sw_memory_loan){bytes, bytes};
}

void sw_memory_loan_note_resident(sw_memory_loan *loan)
{
    all_untouched_bytes -= loan->untouched_bytes;
    loan->untouched_bytes = 0;
}

void sw_memory_loan_return(sw_memory_loan *loan)
{
    all_untouched_bytes -= loan->untouched_bytes;
    all_bytes -= loan->bytes;
    *loan = (sw_memory_loan){0};
}

int64_t sw_memory_loans_bytes(void)
{
    return all_bytes;
}

int64_t sw_memory_loans_untouched_bytes(void)
{
    return all_untouched_bytes;
}

void sw_memory_loans_await(void)
{
    while (all_bytes > 0)
        sw_sleep_s(NAP_S);
}

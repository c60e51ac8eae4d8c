/* A loan: memory that the budget has to spare, which a thread of ours holds for a while and then returns
 * without the program's help. Whoever needs that memory meanwhile waits for it, and is not refused. */
#ifndef SW_CONTEXT_MEMORY_LOAN_H
#define SW_CONTEXT_MEMORY_LOAN_H

#include <stdint.h>

/* A zeroed one is empty. */
typedef struct sw_memory_loan {
    int64_t bytes;
    int64_t untouched_bytes; /* which the process's resident size does not show */
} sw_memory_loan;

/* The caller has found that the budget has room for `bytes`. */
sw_memory_loan sw_memory_loan_take(int64_t bytes);

/* Says that all of it has become resident. */
void sw_memory_loan_note_resident(sw_memory_loan *loan);

/* Call it once the memory has been freed. It leaves the loan empty. */
void sw_memory_loan_return(sw_memory_loan *loan);

/* These concern all loans of the process. */
int64_t sw_memory_loans_bytes(void);
int64_t sw_memory_loans_untouched_bytes(void);
void sw_memory_loans_await(void);

#endif

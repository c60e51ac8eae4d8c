/* The context. It represents this process as one rank of a job, and holds the rank's cores, its workers and
 * its connections to the other ranks. */
#ifndef SHARDWEAVE_CONTEXT_H
#define SHARDWEAVE_CONTEXT_H

#include <shardweave/settings.h>

SW_BEGIN_DECLS

typedef struct sw_context sw_context;

/* Collective. Joins the job that mpirun or srun started, or makes a job of one rank if there is no launcher.
 * Under a launcher, the call starts MPI unless the program has already done so, and in that case it also
 * finalises MPI when the process exits. Either pointer may be NULL.
 *
 * It may be called any number of times, and before sw_context_create(). A program can thus learn its rank
 * early, so that only rank 0 reports a wrong flag. */
SW_API sw_status sw_job_join(int *rank, int *n_ranks);

/* Collective over the whole job. Joins the job and creates this rank's context. If `settings` is NULL, the
 * settings are read from the environment. A process can have only one context at a time.
 *
 * A program that uses OpenCL itself must initialise OpenCL before this call. The context keeps StarPU from
 * loading the OpenCL drivers, and OpenCL looks for its drivers only once.
 *
 * Several threads may make calls on a context and its trainers. These calls then run one at a time. */
SW_API sw_status sw_context_create(const sw_settings *settings, sw_context **context);

/* Collective. Destroys the context. If it still has trainers, it is freed when the last of them is destroyed.
 *
 * After MPI_Finalize, this and the other destroy calls only free memory, and all other collective calls fail
 * with SW_ERR_STATE. */
SW_API void sw_context_destroy(sw_context *context);

SW_API int sw_context_rank(const sw_context *context);
SW_API int sw_context_n_ranks(const sw_context *context);
SW_API int sw_context_n_workers(const sw_context *context);

/* Returns the settings in force, which the context owns. They are this rank's own, with rank 0's values for
 * any that this rank left unset. */
SW_API const sw_settings *sw_context_settings(const sw_context *context);

/* Collective. Makes all ranks fail together after local work that may have failed on some of them. Returns
 * SW_OK if every rank passed SW_OK, and otherwise the status and the message of the first rank that did
 * not. */
SW_API sw_status sw_agree(sw_context *context, sw_status status);

/* Collective. Replaces each of the `n` values by its maximum over all ranks. */
SW_API sw_status sw_agree_max(sw_context *context, int64_t *values, size_t n);

/* Collective. Copies rank 0's bytes to the other ranks. */
SW_API sw_status sw_broadcast(sw_context *context, void *data, size_t bytes);

/* Checks that this process can use `bytes` more of resident memory within its budget, and fails with
 * SW_ERR_MEMORY if it cannot. The budget is the context's or, without a context, that of SHARDWEAVE_MEMORY in
 * the environment. The error message starts with `what`, such as "the record". The library's file readers
 * make this check before any large allocation. */
SW_API sw_status sw_memory_check(int64_t bytes, const char *what);

/* Returns the most bytes that sw_memory_check() would allow now. If a saver holds a copy of checkpoint data
 * that it is sending to rank 0, this call waits until the copy is freed. sw_memory_check() waits in the same
 * way before it fails. */
SW_API int64_t sw_memory_room(void);

/* A callback that reports the progress of a download or a tokenization. It runs on the caller's thread,
 * possibly many times a second. `total_bytes` is positive, and `done_bytes` equals it only at the end. */
typedef void sw_progress_fn(void *user, int64_t done_bytes, int64_t total_bytes);

/* Asks the job to stop. The next training step to finish has `should_stop` set in its result on every rank,
 * even if only one rank asked. This call may be made at any time, from any thread, and from a signal
 * handler. */
SW_API void sw_request_stop(void);

/* Sets a callback for failures that no call can return. A call cannot return while one of its tasks hangs,
 * for example in an operation or on a disk. So if the job has failed beyond recovery and the context still
 * exists 2 s later, the callback is called once, on one of the library's threads. There, sw_last_error()
 * gives the reason. The callback may end the job. */
typedef void sw_last_resort_fn(void *user, sw_status status);
SW_API void sw_context_set_last_resort(sw_context *context, sw_last_resort_fn *last_resort, void *user);

/* Ends every rank of the job at once, with the given exit status. A program uses it after SW_ERR_PEER_LOST,
 * when no collective call can succeed any more. The library never calls it. */
SW_API void sw_job_abort(int exit_status) __attribute__((noreturn));

SW_END_DECLS

#endif

/* The context: this process as one rank of a job, with its cores, its workers and its links to the others. */
#ifndef SHARDWEAVE_CONTEXT_H
#define SHARDWEAVE_CONTEXT_H

#include <shardweave/settings.h>

SW_BEGIN_DECLS

typedef struct sw_context sw_context;

/* Joins the job that mpirun or srun started, or makes a job of one rank where there is no launcher. Under a
 * launcher it starts MPI unless the program has, and then also finalises it when the process exits. It may be
 * called before sw_context_create() and any number of times: rank 0 alone can then report a wrong flag.
 * Collective. Either pointer may be NULL. */
SW_API sw_status sw_job_join(int *rank, int *n_ranks);

/* Collective over the whole job, which it joins. `settings` may be NULL, for those of the environment.
 * A process has one context at a time. A program that uses OpenCL itself starts that first: the context keeps
 * StarPU from loading its drivers, and OpenCL looks for them only once.
 *
 * Calls on a context and its trainers may come from several threads, and then run one at a time. */
SW_API sw_status sw_context_create(const sw_settings *settings, sw_context **context);

/* Collective. A context that still has trainers goes with the last of them. After MPI_Finalize, this and the
 * other destroying calls only free memory, and the other collective calls fail with SW_ERR_STATE. */
SW_API void sw_context_destroy(sw_context *context);

SW_API int sw_context_rank(const sw_context *context);
SW_API int sw_context_n_ranks(const sw_context *context);
SW_API int sw_context_n_workers(const sw_context *context);

/* The settings in force: this rank's own, and rank 0's for those that it left unset. */
SW_API const sw_settings *sw_context_settings(const sw_context *context);

/* Collective. Makes ranks fail together after a local step: returns SW_OK if every rank passed SW_OK, and
 * otherwise the status of the first rank that did not, with its message. */
SW_API sw_status sw_agree(sw_context *context, sw_status status);

/* Collective. Replaces each of the `n` values by the largest that any rank has in its place. */
SW_API sw_status sw_agree_max(sw_context *context, int64_t *values, size_t n);

/* Collective. Copies rank 0's bytes to the other ranks. */
SW_API sw_status sw_broadcast(sw_context *context, void *data, size_t bytes);

/* Fails with SW_ERR_MEMORY unless this process can take `bytes` more of resident memory and stay within its
 * budget. That is its context's, or without one that of SHARDWEAVE_MEMORY in the environment. The message
 * starts with `what`, such as "the record". The library's readers ask before they hold anything large. */
SW_API sw_status sw_memory_check(int64_t bytes, const char *what);

/* The most bytes that sw_memory_check() would grant now. While a saver holds a copy of a checkpoint's part
 * for rank 0, this waits until that is freed, and so does sw_memory_check() before it refuses. */
SW_API int64_t sw_memory_room(void);

/* Tells how far a download or a tokenization has come, on the caller's thread and perhaps many times a
 * second. The total is above zero, and the counts are equal only at the end. */
typedef void sw_progress_fn(void *user, int64_t done_bytes, int64_t total_bytes);

/* Asks the job to stop: `should_stop` is set, on every rank, in the result of the next training step to end.
 * One rank's call is enough. It may be made at any time, from any thread and from a signal handler. */
SW_API void sw_request_stop(void);

/* A failure reaches the program through its calls, but a call cannot return while one of its tasks hangs, in
 * an operation or on a disk. So if the job has failed for good and the context is still there 2 s later, this
 * is called once, on a thread of the library's, where sw_last_error() says why. It may end the job. */
typedef void sw_last_resort_fn(void *user, sw_status status);
SW_API void sw_context_set_last_resort(sw_context *context, sw_last_resort_fn *last_resort, void *user);

/* Ends every rank of the job at once, with this exit status. It is a program's way out after
 * SW_ERR_PEER_LOST, when no collective call can succeed; the library never calls it. */
SW_API void sw_job_abort(int exit_status) __attribute__((noreturn));

SW_END_DECLS

#endif

/* The MPI transport. It moves bytes; adding them is work for tasks. A job of one rank needs no MPI at all.
 *
 * Transfers belong to one thread, the progress thread, and everything else to the caller's; other threads
 * have duplicates. No wait spins for long. */
#ifndef SW_MESH_TRANSPORT_H
#define SW_MESH_TRANSPORT_H

#include "base/error.h"
#include "mesh/message.h"

typedef struct sw_transport sw_transport;

/* Starts MPI if `launched` and nobody has, to be finalised at exit. */
sw_status sw_transport_join(bool launched, int *rank, int *n_ranks);
void sw_transport_abort(int exit_status) __attribute__((noreturn));

/* Says whether the job's latest failure leaves every rank able to reach MPI_Finalize, which waits for them
 * all. Unless it does, a process that has abandoned a request exits without that call. */
void sw_transport_expect_all_to_finalise(bool expects);

/* The most that MPI's shared memory adds to a rank's resident memory, where this many share a host. */
int64_t sw_transport_shared_bytes(int ranks_on_host);

/* Collective. `communicator` points to an MPI_Comm, which is duplicated, or is NULL for the whole job. */
sw_status sw_transport_create(const void *communicator, sw_transport **transport);
sw_status sw_transport_duplicate(const sw_transport *transport, sw_transport **duplicate);
void sw_transport_destroy(sw_transport *transport);

int sw_transport_rank(const sw_transport *transport);
int sw_transport_n_ranks(const sw_transport *transport);

/* Whether MPI has ranks that the communicator leaves out. */
bool sw_transport_is_partial(const sw_transport *transport);

/* A blocking call calls `check_again` as it polls, and gives up when that fails. */
void sw_transport_set_patience(sw_transport *transport, sw_status (*check_again)(void *user), void *user);

/* Has `stop` called before MPI is finalised or the transport destroyed, to end a thread that uses it. */
void sw_transport_before_finalising(sw_transport *transport, void (*stop)(void *user), void *user);

/* ---- Blocking collectives, for use between steps ---- */

sw_status sw_transport_broadcast(sw_transport *transport, int root, void *data, size_t bytes);
sw_status sw_transport_all_gather(sw_transport *transport, const void *mine, size_t bytes, void *all);
sw_status sw_transport_max(sw_transport *transport, int64_t *values, int n);

/* Sends and receives; `addresses` are indexed by the messages' `access`. */
sw_status sw_transport_exchange(sw_transport *transport, const sw_message *messages, size_t n,
                                void *const *addresses);

/* ---- A maximum that does not block. It pairs with sw_transport_max() on other ranks. ---- */

typedef struct sw_pending sw_pending;

/* `values` must stay in place until sw_pending_test() says done. */
sw_status sw_transport_start_max(sw_transport *transport, int64_t *values, int n, sw_pending **pending);

/* Frees *pending and sets it to NULL once it is done. */
sw_status sw_pending_test(sw_pending **pending);

/* ---- Transfers: the collectives of a step ---- */

/* Starts the messages. Every rank must start its transfers in the same order. */
sw_status sw_transport_start(sw_transport *transport, const sw_message *messages, size_t n,
                             void *const *addresses, sw_pending **pending);

/* A rank that an unfinished transfer waits for. */
int sw_pending_peer(const sw_pending *pending);

/* Returns how many sends were handed to MPI, whether or not they have finished. */
int sw_pending_n_sends(const sw_pending *pending);

/* Gives up. MPI may still touch the memory of what was in flight, so that must never be freed. */
void sw_pending_abandon(sw_pending **pending);

#endif

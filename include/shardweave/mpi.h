/* This header is for programs that use MPI themselves. shardweave.h does not include it. */
#ifndef SHARDWEAVE_MPI_H
#define SHARDWEAVE_MPI_H

#include <mpi.h>
#include <shardweave/context.h>

SW_BEGIN_DECLS

/* Collective over `communicator`. Works like sw_context_create(), but the job consists of the communicator's
 * ranks. The communicator is duplicated, so the library's messages never mix with the program's. MPI must
 * have been initialised with MPI_THREAD_MULTIPLE. By default, processes outside the communicator are left
 * their share of the host's cores and memory. */
SW_API sw_status sw_context_create_on(MPI_Comm communicator, const sw_settings *settings,
                                      sw_context **context);

SW_END_DECLS

#endif

/* For programs that use MPI themselves. Not included by shardweave.h. */
#ifndef SHARDWEAVE_MPI_H
#define SHARDWEAVE_MPI_H

#include <mpi.h>
#include <shardweave/context.h>

SW_BEGIN_DECLS

/* As sw_context_create(), but collective over `communicator`, whose ranks are then the job. It is duplicated,
 * so the library's messages never meet the program's. MPI must have been started with MPI_THREAD_MULTIPLE.
 * By default a rank leaves their share of its host's cores and memory to processes outside the communicator.
 */
SW_API sw_status sw_context_create_on(MPI_Comm communicator, const sw_settings *settings,
                                      sw_context **context);

SW_END_DECLS

#endif

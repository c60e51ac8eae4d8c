/* What the transport's files share. */
#ifndef SW_MESH_MPI_CALLS_H
#define SW_MESH_MPI_CALLS_H

#include "mesh/transport.h"

#include <mpi.h>

/* ---- mpi_process.c ---- */

/* Turns the result of the named MPI call into a status. */
sw_status sw_mpi_check(int code, const char *call);

/* Returns whether MPI has been started and not yet finalised. */
bool sw_mpi_is_running(void);

/* Once a request has been given up, MPI may still write its memory, and MPI_Finalize may never return. */
void sw_mpi_note_abandoned(void);
bool sw_mpi_has_abandoned(void);

/* ---- pending.c ---- */

/* Makes an empty set with room for this many requests. */
sw_status sw_pending_create(size_t n_requests, sw_pending **pending);

/* Adds a request for MPI to fill in. `message` is NULL for one of MPI's own collectives. */
MPI_Request *sw_pending_add(sw_pending *pending, const sw_message *message);

#endif

/* The watchdog: a thread on each rank that tells a slow job from a stuck one, and spreads failures.
 *
 * Each rank sends rank 0 a beat with its progress and its failure, if it has one, and rank 0 answers with
 * those of the job. A wait is overdue once no rank has made progress for the time-out, or one has been silent
 * for the peer time-out. The waiting thread then fails the job, since it knows what it waits for. */
#ifndef SW_SCHED_WATCHDOG_H
#define SW_SCHED_WATCHDOG_H

#include <shardweave/context.h>

#include "mesh/cores.h"
#include "mesh/transport.h"
#include "settings/config.h"

typedef struct sw_watchdog sw_watchdog;

/* Collective. `localities` must outlive it. A failure is this rank's alone. */
sw_status sw_watchdog_create(sw_transport *transport, const sw_locality *localities, const sw_config *config,
                             sw_watchdog **watchdog);

/* Call it once every rank has one. */
sw_status sw_watchdog_start(sw_watchdog *watchdog);

/* Collective, but does not wait long for ranks that are lost. */
void sw_watchdog_destroy(sw_watchdog *watchdog);

typedef enum sw_awaited { SW_OWN_WORK = 1, SW_OTHER_RANKS = 2 } sw_awaited;

/* For a thread that waits, each time that it looks. Returns the job's failure, if there is one. The format
 * continues "rank 2 ", as in "waits for rank 0 in the norm". */
sw_status sw_watchdog_check(sw_watchdog *watchdog, sw_awaited awaited, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Makes this thread's latest error the job's, unless `status` is SW_OK or the job has one. */
void sw_watchdog_alarm(sw_watchdog *watchdog, sw_status status);
bool sw_watchdog_has_failed(const sw_watchdog *watchdog);
sw_status sw_watchdog_status(sw_watchdog *watchdog);

/* As sw_context_set_last_resort(). */
void sw_watchdog_set_last_resort(sw_watchdog *watchdog, sw_last_resort_fn *last_resort, void *user);

#endif

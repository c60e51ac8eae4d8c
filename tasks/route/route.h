/* The Route pass decides how each collective travels: directly, by levels or in rounds, as routing.h
 * describes. It replaces the collectives with rounds of messages, and with the calls that add up what a
 * reduce-scatter brings. The transport only moves bytes, so sums are fp32 and in the order of the plan. */
#ifndef SW_TASKS_ROUTE_ROUTE_H
#define SW_TASKS_ROUTE_ROUTE_H

#include "tasks/route/routing.h"

/* A round is a set of messages that start together. It becomes one task. */
typedef struct sw_message_round {
    int64_t id; /* It is the same on all ranks for the same round of the same collective. */
    sw_task_kind kind;
    int32_t unit;
    sw_buffer_id after;
    sw_range messages;
} sw_message_round;

enum { SW_MOST_ROUNDS_A_LEVEL = 32 };

static inline int64_t sw_round_id(int64_t collective, sw_level level, int round)
{
    return (collective * SW_N_LEVELS + level) * SW_MOST_ROUNDS_A_LEVEL + round;
}

typedef struct sw_routed {
    sw_work work;
    SW_LIST(sw_message_round) rounds;
    sw_message_list messages;
} sw_routed;

/* It takes over the work of `tiled`. Free the result even after a failure. */
sw_status sw_route_collectives(sw_tiled *tiled, int rank, sw_routed *routed);
void sw_routed_free(sw_routed *routed);

sw_status sw_routed_check(const sw_routed *routed, int rank);
void sw_routed_print(const sw_printer *printer, const sw_routed *routed, sw_routine routine);

#endif

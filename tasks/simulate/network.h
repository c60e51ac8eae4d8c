/* The simulator's network. It pairs each send with its receive, and works out when the message has arrived.
 *
 * A message passes once both of its ends are posted. It then queues at four resources: the sender's and the
 * receiver's progress thread, and the outgoing and the incoming side of their hosts' links, or of their
 * memory if they share a host. The incoming side of a link is a limit only if the link is symmetric. The
 * message has arrived one latency after the last of those is done with it.
 *
 * A peer that is not played is taken to post its end when all the played ranks have posted that round. The
 * played ranks of a host then load its link for the others too, as far as those have such messages. */
#ifndef SW_TASKS_SIMULATE_NETWORK_H
#define SW_TASKS_SIMULATE_NETWORK_H

#include "tasks/simulate/workload.h"

typedef struct sw_network sw_network;

/* Is told of each end of a message when it starts to pass. A player is an index into the workloads. */
typedef void sw_arrival_fn(void *user, int player, int32_t task, double arrival_s, double processor_s);

/* Returns NULL if memory ran out. */
sw_network *sw_network_create(const sw_grid *grid, const sw_workload *workloads, int n,
                              sw_arrival_fn *arrives, void *user);
void sw_network_destroy(sw_network *network);

/* Posts the messages of a collective. Returns when its progress thread has done the task's own work. */
double sw_network_post(sw_network *network, int player, int32_t task, double now_s);

#endif

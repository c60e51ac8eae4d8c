/* How the parts of an array get from their owners to all members of a process group. This is arithmetic on
 * members and parts, and knows nothing of buffers. A reduce-scatter takes the same hops backwards.
 *
 * The building block is Bruck's all-gather. In each round a member sends all the parts that it has to
 * radix - 1 others, and so multiplies what they have by the radix. With a radix as large as the group that is
 * one direct round, and otherwise the messages grow with the logarithm of the members. Either way each member
 * sends and receives every part but its own once.
 *
 * Where hosts have several members, the route has levels. The parts are divided into slices, and the i-th
 * member of each host is the relay for the i-th slice. Each slice reaches its relay on every host, and then
 * the relays share their slices within their hosts. So a part crosses each host's link once.
 *
 * Where all ranks are on a fabric, an all-gather of equal parts among all of them is the fabric's own, which
 * knows the links better than we do. The plan lists it as a copy of this rank's part to its place, which
 * gives the fabric its operands, and as the bytes that a ring would pass between neighbours, which are only
 * priced. */
#ifndef SW_TASKS_ROUTE_ROUTING_H
#define SW_TASKS_ROUTE_ROUTING_H

#include "tasks/tile/tile.h"

typedef enum sw_routing_kind {
    SW_ONE_LEVEL,        /* All members form one ring. */
    SW_DIRECT_TO_RELAYS, /* Each owner sends its part to its relay on every host. */
    SW_RING_OF_RELAYS,   /* Each owner sends its part to one relay, and a slice's relays form a ring. */
    SW_FABRIC_GATHER,    /* It has one round and no hops. */
} sw_routing_kind;

/* The rounds across hosts come before those within a host. A route of one level has only the first kind. */
typedef enum sw_level { SW_ACROSS_HOSTS, SW_WITHIN_HOST, SW_N_LEVELS } sw_level;

typedef struct sw_routing {
    sw_routing_kind kind;
    int radices[SW_N_LEVELS];
    int n_rounds[SW_N_LEVELS]; /* On this rank's host. */
} sw_routing;

/* A hop is a run of elements that this rank sends or receives in an all-gather. */
typedef struct sw_hop {
    int member;
    bool send;
    sw_range elements;
    int exempt_percent; /* On average, the host's members load its link this much less with such hops. */
} sw_hop;

typedef SW_LIST(sw_hop) sw_hop_list;

/* Picks the cheapest routing by the job's cost model. It depends on the layout alone, as the order of sums
 * follows from it, and all members get the same. */
sw_routing sw_choose_routing(const sw_partition *partition, sw_dtype dtype, const sw_grain *grain);

/* Replaces `hops` with this rank's hops in one round, in the order of their elements. No member receives its
 * own part. If `cuts_at_senders` is set, a sender's own part is a hop by itself. Returns false if memory ran
 * out. */
bool sw_find_hops(const sw_partition *partition, const sw_routing *routing, sw_level level, int round,
                  bool cuts_at_senders, sw_hop_list *hops);

#endif

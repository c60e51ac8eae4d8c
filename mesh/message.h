/* The unit of communication in a plan. A collective is a list of these; between two ranks, sends and receives
 * pair up in the order of the lists. */
#ifndef SW_MESH_MESSAGE_H
#define SW_MESH_MESSAGE_H

#include <shardweave/types.h>

typedef struct sw_message {
    int32_t peer; /* a rank of the job; this rank's own for a local copy */
    bool send;
    uint8_t when : 4, sized_by : 4; /* the plan's sw_when and sw_sizing */
    bool
        is_fabric_gather; /* it stands for a part of the fabric's own all-gather: see tasks/route/routing.h */
    uint8_t exempt_percent; /* by which the host's ranks on average load the link less with such messages */
    int32_t buffer;         /* the plan's */
    int32_t access;         /* which of the task's accesses gives that buffer */
    int64_t offset_bytes, bytes;
} sw_message;

/* Says whether a message sends the same bytes as an earlier one of its collective, which may be NULL. */
static inline bool sw_message_repeats(const sw_message *message, const sw_message *earlier)
{
    return earlier && message->send && earlier->send && message->buffer == earlier->buffer &&
           message->offset_bytes == earlier->offset_bytes && message->bytes == earlier->bytes;
}

#endif

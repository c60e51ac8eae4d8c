/* A fabric carries messages from one accelerator's memory to another's without the host, as NCCL does. Like
 * the MPI transport it only moves bytes, and every member must start its transfers in the same order. One
 * thread at a time may call it, and only `leave` waits for another member. */
#ifndef SW_CODELETS_ACCELERATOR_FABRIC_H
#define SW_CODELETS_ACCELERATOR_FABRIC_H

#include "base/error.h"

typedef struct sw_fabric_id {
    char bytes[128];
} sw_fabric_id;

/* Unless `gathered` is NULL, this is an all-gather among all members. Each gives `bytes` from its `address`,
 * and gets all parts in the members' order. Its own may already lie in its place there, but must not
 * otherwise overlap. */
typedef struct sw_fabric_message {
    int member;
    bool send;
    void *address;
    int64_t bytes;
    void *gathered;
} sw_fabric_message;

/* It stays in place, with its messages, until it is over or the fabric has been left. */
typedef struct sw_fabric_group {
    sw_fabric_message *messages;
    size_t n_messages;
    bool is_over;

    /* The fabric's own */
    bool issued;
    void *event;
    struct sw_fabric_group *next;
} sw_fabric_group;

typedef struct sw_fabric {
    const char *name;

    /* Every member loads it. One makes the id, and all start to join with that. */
    sw_status (*load)(void);
    sw_status (*make_id)(sw_fabric_id *id);
    sw_status (*join)(const sw_fabric_id *id, int member, int n_members);

    void (*start)(sw_fabric_group *group);

    /* Moves the joining and the groups on, and reports a failure in any of them. */
    sw_status (*poll)(bool *joined);

    /* Lets what was sent arrive, for at most so long; with 0 it breaks everything off. */
    void (*leave)(double patience_s);
} sw_fabric;

#endif

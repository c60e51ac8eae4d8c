/* A rank's device and, if that is an accelerator, how the rank is attached to it. */
#ifndef SW_SCHED_ATTACHMENT_H
#define SW_SCHED_ATTACHMENT_H

#include "codelets/accelerator/driver.h"

enum { SW_OFF_FABRIC = -1 };

typedef struct sw_attachment {
    const sw_device *device;
    const sw_driver *driver; /* NULL for the CPU, which has none of the rest */
    sw_accelerator accelerator;
    int index; /* among the driver's */
    int64_t budget_bytes;

    int worker;    /* StarPU's */
    unsigned node; /* StarPU's number for its memory */
    struct sw_queues *queues;

    const sw_fabric *fabric; /* if this rank is a member */
    int *members;            /* by rank: its number on the fabric, or SW_OFF_FABRIC */
    bool stages_messages;    /* some rank is reached through the host's memory */
} sw_attachment;

#endif

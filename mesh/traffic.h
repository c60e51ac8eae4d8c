/* What the kernel knows of this process's connections. MPI tells of a message only once all of it is there.
 */
#ifndef SW_MESH_TRAFFIC_H
#define SW_MESH_TRAFFIC_H

#include <stdint.h>

/* The bytes that its open TCP connections have received, and have sent and had acknowledged. */
int64_t sw_tcp_traffic_bytes(void);

#endif

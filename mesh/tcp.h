/* What the kernel knows of this process's TCP connections. MPI tells of a message only once all of it is
 * there, so it cannot tell a slow link from a broken one. */
#ifndef SW_MESH_TCP_H
#define SW_MESH_TCP_H

#include <netinet/in.h>
#include <stdint.h>

typedef struct sw_tcp_state {
    int64_t moved_bytes;               /* that they have received, and have sent and had acknowledged */
    char unanswered[INET6_ADDRSTRLEN]; /* an address to which one is sending again in vain, or empty */
} sw_tcp_state;

sw_tcp_state sw_tcp_look(void);

#endif

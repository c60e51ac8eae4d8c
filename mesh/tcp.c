#include "mesh/tcp.h"

#include <dirent.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Unlike getpeername(), SO_PEERNAME also names the peer of a connection that is still being made. */
static void name_peer(int descriptor, sw_tcp_state *state)
{
    int family = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    struct sockaddr_in6 peer;
    socklen_t bytes = family == AF_INET ? sizeof(struct sockaddr_in) : sizeof peer;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERNAME, &peer, &bytes) == 0)
        getnameinfo((struct sockaddr *)&peer, bytes, state->unanswered, sizeof state->unanswered, NULL, 0,
                    NI_NUMERICHOST);
}

sw_tcp_state sw_tcp_look(void)
{
    sw_tcp_state state = {0};
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return state;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        struct tcp_info info = {0};
        int descriptor = entry->d_name[0] == '.' ? -1 : (int)strtol(entry->d_name, NULL, 10);
        if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0)
            continue;
        state.moved_bytes += (int64_t)(info.tcpi_bytes_received + info.tcpi_bytes_acked);
        if (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) /* any answer sets both back to 0 */
            name_peer(descriptor, &state);
    }
    closedir(descriptors);
    return state;
}

#include "mesh/traffic.h"

#include <dirent.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>

int64_t sw_tcp_traffic_bytes(void)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return 0;
    int64_t bytes = 0;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        struct tcp_info info = {0};
        int descriptor = entry->d_name[0] == '.' ? -1 : (int)strtol(entry->d_name, NULL, 10);
        if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0)
            bytes += (int64_t)(info.tcpi_bytes_received + info.tcpi_bytes_acked);
    }
    closedir(descriptors);
    return bytes;
}

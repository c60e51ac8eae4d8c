/* The limits that a process's control groups set, in version 1 or 2 of Linux's interface. A group is bound by
 * its ancestors' limits too. Each call reads a given list of a process's groups and a given root of their
 * folders, so that tests can describe a system. */
#ifndef SW_MESH_CGROUP_H
#define SW_MESH_CGROUP_H

#include <stdint.h>

#define SW_OWN_CGROUPS "/proc/self/cgroup"
#define SW_CGROUP_ROOT "/sys/fs/cgroup"

/* The tightest limit on memory, hard or soft: past memory.high the kernel slows a process to a crawl.
 * INT64_MAX if there is none. */
int64_t sw_cgroup_limit_bytes(const char *list_path, const char *root);

/* The processor time that the processes of one group may take together. */
typedef struct sw_quota {
    uint64_t group; /* the inode of its folder, which is the same in every container of a host */
    double cores;   /* 1.5 is the time of a core and a half; 0 is no quota */
} sw_quota;

enum { SW_MOST_QUOTAS = 4 };

/* Lists the quotas from the process's own group outward, and zeroes the rest. If there are too many, the last
 * has the outermost group and the tightest of the quotas that it stands for. */
void sw_cgroup_quotas(const char *list_path, const char *root, sw_quota quotas[SW_MOST_QUOTAS]);

#endif

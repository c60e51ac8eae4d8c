/* The limits that a process's control groups set, in version 1 or 2 of Linux's interface. A group is bound by
 * its ancestors' limits too. Each call reads a given list of a process's groups and a given root of their
 * folders, so that tests can describe a system. */
#ifndef SW_MESH_CGROUP_H
#define SW_MESH_CGROUP_H

#include <stdbool.h>
#include <stdint.h>

#define SW_OWN_CGROUPS "/proc/self/cgroup"
#define SW_CGROUP_ROOT "/sys/fs/cgroup"

/* What the processes of one group may take together. */
typedef struct sw_group_limit {
    uint64_t group; /* the inode of its folder, which is the same in every container of a host */
    double amount;  /* 0 is no limit */
} sw_group_limit;

/* A list of limits goes from the process's own group outward, and the rest of it is zeroed. If there are too
 * many, the last has the outermost group and the tightest of the limits that it stands for. */
enum { SW_MOST_LIMITS = 6 };

bool sw_group_limits_include(const sw_group_limit limits[SW_MOST_LIMITS], uint64_t group);

/* Lists the limits on processor time, in cores: 1.5 is the time of a core and a half. */
void sw_cgroup_quotas(const char *list_path, const char *root, sw_group_limit quotas[SW_MOST_LIMITS]);

/* Lists the limits on memory, in bytes, hard or soft: past memory.high the kernel slows a process to a crawl.
 */
void sw_cgroup_memory_limits(const char *list_path, const char *root, sw_group_limit limits[SW_MOST_LIMITS]);

/* The tightest of those, or INT64_MAX if there is none. */
int64_t sw_cgroup_limit_bytes(const char *list_path, const char *root);

#endif

#include "mesh/host_memory.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The number after `label` at the start of a line of a file. */
static int64_t read_number(const char *path, const char *label, int64_t otherwise)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    int64_t number = otherwise;
    char line[256];
    while (fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0) {
            char *start = line + strlen(label), *end;
            int64_t value = strtoll(start, &end, 10);
            number = end > start ? value : otherwise;
            break;
        }
    fclose(file);
    return number;
}

/* A group is bound by its ancestors' limits too. Consumes `group`. */
static int64_t tightest_limit(const char *root, const char *controller, char *group, const char *file)
{
    int64_t limit = INT64_MAX;
    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        *cut = '\0';
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s%s/%s", root, controller, group, file);
        limit = sw_min(limit, read_number(path, "", INT64_MAX));
    }
    return limit;
}

int64_t sw_cgroup_limit_bytes(const char *list_path, const char *root)
{
    int64_t limit = INT64_MAX;
    FILE *list = fopen(list_path, "re");
    if (!list)
        return limit;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, list)) {
        line[strcspn(line, "\n")] = '\0';
        char *version1 = strstr(line, ":memory:");
        if (strncmp(line, "0::", 3) == 0)
            limit = sw_min(limit, tightest_limit(root, "", line + 3, "memory.max"));
        else if (version1)
            limit = sw_min(limit, tightest_limit(root, "memory", version1 + 8, "memory.limit_in_bytes"));
    }
    fclose(list);
    return limit;
}

int64_t sw_host_memory_bytes(void)
{
    int64_t installed = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return sw_min(installed, sw_cgroup_limit_bytes("/proc/self/cgroup", "/sys/fs/cgroup"));
}

int64_t sw_resident_bytes(void)
{
    return read_number("/proc/self/status", "VmRSS:", 0) * SW_KIB;
}

int64_t sw_resident_shared_bytes(void)
{
    return read_number("/proc/self/status", "RssShmem:", 0) * SW_KIB;
}

/* Not getrusage(), whose figure starts from that of the process that launched this one. */
int64_t sw_peak_resident_bytes(void)
{
    return read_number("/proc/self/status", "VmHWM:", 0) * SW_KIB;
}

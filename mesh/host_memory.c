#include "mesh/host_memory.h"

#include "base/numbers.h"
#include "mesh/cgroup.h"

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

int64_t sw_installed_memory_bytes(void)
{
    return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

int64_t sw_host_memory_bytes(void)
{
    return sw_min(sw_installed_memory_bytes(), sw_cgroup_limit_bytes(SW_OWN_CGROUPS, SW_CGROUP_ROOT));
}

int64_t sw_available_memory_bytes(void)
{
    return read_number("/proc/meminfo", "MemAvailable:", 0) * SW_KIB;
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

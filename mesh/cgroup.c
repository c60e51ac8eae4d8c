#include "mesh/cgroup.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef void visitor(const char *folder, sw_group_limit *found);

/* The index-th number on the first line of a group's file. It is -1 where the file or the number is missing,
 * and for "max", which is how version 2 writes that there is no limit. */
static int64_t read_number(const char *folder, const char *name, int index)
{
    char path[3 * PATH_MAX], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    char *start = fgets(line, sizeof line, file), *end = start;
    fclose(file);
    int64_t number = -1;
    for (int i = 0; start && i <= index; i++, start = end) {
        number = strtoll(start, &end, 10);
        if (end == start)
            return -1;
    }
    return number;
}

/* Version 1 may mount several controllers together, as in "cpu,cpuacct". Consumes `list`. */
static bool has_controller(char *list, const char *controller)
{
    for (const char *name; (name = strsep(&list, ","));)
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

/* Visits the folder of each group that may hold the controller's limits, from the process's own outward. */
static void visit_groups(const char *list_path, const char *root, const char *controller, visitor *visit,
                         sw_group_limit *found)
{
    memset(found, 0, SW_MOST_LIMITS * sizeof *found);
    FILE *list = fopen(list_path, "re");
    if (!list)
        return;
    char line[PATH_MAX], folder[2 * PATH_MAX];
    while (fgets(line, sizeof line, list)) { /* "ID:CONTROLLERS:GROUP", with no controllers in version 2 */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group || (*controllers && !has_controller(controllers, controller)))
            continue;
        for (char *cut = strcmp(group, "/") == 0 ? group : strchr(group, '\0'); cut;
             cut = strrchr(group, '/')) {
            *cut = '\0';
            snprintf(folder, sizeof folder, "%s/%s%s", root, *controllers ? controller : "", group);
            visit(folder, found);
        }
    }
    fclose(list);
}

static void add_limit(sw_group_limit *limit, const char *folder, double amount)
{
    struct stat about;
    if (stat(folder, &about) != 0)
        return;
    for (int i = 1; i < SW_MOST_LIMITS && limit->amount > 0; i++)
        limit++;
    *limit =
        (sw_group_limit){about.st_ino, limit->amount > 0 && limit->amount < amount ? limit->amount : amount};
}

bool sw_group_limits_include(const sw_group_limit limits[SW_MOST_LIMITS], uint64_t group)
{
    for (int i = 0; i < SW_MOST_LIMITS && limits[i].amount > 0; i++)
        if (limits[i].group == group)
            return true;
    return false;
}

/* Version 1 writes that there is no limit as a number near INT64_MAX. */
static void add_memory_limit(const char *folder, sw_group_limit *limits)
{
    static const char *const names[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    int64_t tightest = INT64_MAX;
    for (size_t i = 0; i < SW_COUNT(names); i++) {
        int64_t bytes = read_number(folder, names[i], 0);
        tightest = bytes < 0 ? tightest : sw_min(tightest, bytes);
    }
    if (tightest < INT64_MAX / 2)
        add_limit(limits, folder, (double)sw_max(tightest, 1));
}

void sw_cgroup_memory_limits(const char *list_path, const char *root, sw_group_limit limits[SW_MOST_LIMITS])
{
    visit_groups(list_path, root, "memory", add_memory_limit, limits);
}

int64_t sw_cgroup_limit_bytes(const char *list_path, const char *root)
{
    sw_group_limit limits[SW_MOST_LIMITS];
    sw_cgroup_memory_limits(list_path, root, limits);
    int64_t tightest = INT64_MAX;
    for (int i = 0; i < SW_MOST_LIMITS && limits[i].amount > 0; i++)
        tightest = sw_min(tightest, (int64_t)limits[i].amount);
    return tightest;
}

static void add_quota(const char *folder, sw_group_limit *quotas)
{
    int64_t time_us = sw_max(read_number(folder, "cpu.max", 0), read_number(folder, "cpu.cfs_quota_us", 0));
    int64_t period_us =
        sw_max(read_number(folder, "cpu.max", 1), read_number(folder, "cpu.cfs_period_us", 0));
    if (time_us > 0 && period_us > 0)
        add_limit(quotas, folder, (double)time_us / (double)period_us);
}

void sw_cgroup_quotas(const char *list_path, const char *root, sw_group_limit quotas[SW_MOST_LIMITS])
{
    visit_groups(list_path, root, "cpu", add_quota, quotas);
}

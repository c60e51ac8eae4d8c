#include "mesh/accelerators.h"

#include <ctype.h>
#include <hwloc/linux.h>
#include <stdio.h>
#include <stdlib.h>

enum { UNASSIGNED = -1 };

void sw_accelerator_locate(hwloc_topology_t topology, const char *pci_id, hwloc_bitmap_t near)
{
    char path[96];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%.32s/local_cpus", pci_id);
    for (char *c = path; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (!*pci_id || hwloc_linux_read_path_as_cpumask(path, near) != 0 || hwloc_bitmap_iszero(near))
        hwloc_bitmap_copy(near, hwloc_topology_get_complete_cpuset(topology));
}

sw_status sw_accelerators_assign(const hwloc_bitmap_t *near, int n_accelerators, const hwloc_bitmap_t *cpus,
                                 int n_ranks, int *chosen)
{
    int *n_users = calloc((size_t)n_accelerators + 1, sizeof *n_users);
    if (!n_users)
        return sw_fail_memory("the list of accelerators");
    for (int rank = 0; rank < n_ranks; rank++)
        chosen[rank] = UNASSIGNED;
    /* In each round an accelerator takes one more rank: first one that lies wholly near it, then one that has
     * some cores there, then any. */
    enum { INSIDE, OVERLAPPING, ANYWHERE };
    for (int round = 0; round * n_accelerators < n_ranks && n_accelerators > 0; round++)
        for (int reach = INSIDE; reach <= ANYWHERE; reach++)
            for (int rank = 0; rank < n_ranks; rank++)
                for (int a = 0; a < n_accelerators && chosen[rank] == UNASSIGNED; a++)
                    if (n_users[a] == round &&
                        (reach == ANYWHERE ||
                         (reach == INSIDE ? hwloc_bitmap_isincluded : hwloc_bitmap_intersects)(cpus[rank],
                                                                                               near[a]))) {
                        chosen[rank] = a;
                        n_users[a]++;
                    }
    free(n_users);
    return SW_OK;
}

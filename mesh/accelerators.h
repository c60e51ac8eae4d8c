/* Which accelerator a rank takes. As with cores, the choice is a pure function of a description. */
#ifndef SW_MESH_ACCELERATORS_H
#define SW_MESH_ACCELERATORS_H

#include "mesh/cores.h"

/* Sets `near` to the hardware threads closest to the PCI device with this id, such as "0000:3b:00.0"; or to
 * all of the machine's, if the id is empty or the system does not say. */
void sw_accelerator_locate(hwloc_topology_t topology, const char *pci_id, hwloc_bitmap_t near);

/* Gives each of a host's ranks one of its accelerators, in `chosen`. None is shared while another is free,
 * and within that as many ranks as can be get one that is near their cores. */
sw_status sw_accelerators_assign(const hwloc_bitmap_t *near, int n_accelerators, const hwloc_bitmap_t *cpus,
                                 int n_ranks, int *chosen);

#endif

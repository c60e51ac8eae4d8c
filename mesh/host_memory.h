/* How much memory this host offers, and how much of it this process holds. */
#ifndef SW_MESH_HOST_MEMORY_H
#define SW_MESH_HOST_MEMORY_H

#include <stdint.h>

int64_t sw_installed_memory_bytes(void);

/* The machine's memory, or the tightest limit of this process's cgroups if that is less. */
int64_t sw_host_memory_bytes(void);

/* What the machine could give now without swapping. */
int64_t sw_available_memory_bytes(void);

int64_t sw_resident_bytes(void);
int64_t sw_resident_shared_bytes(void); /* the part of that which is shared memory */
int64_t sw_peak_resident_bytes(void);

#endif

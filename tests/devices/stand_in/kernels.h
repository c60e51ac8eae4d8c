/* Between the driver's launches and the kernels. */
#ifndef SW_TESTS_DEVICES_STAND_IN_KERNELS_H
#define SW_TESTS_DEVICES_STAND_IN_KERNELS_H

#include "tests/devices/stand_in/stand_in.h"

void register_kernel(const char *name, void (*run)(const void *arguments), size_t bytes, unsigned lanes);
extern _Thread_local long running_group, running_groups;

#endif

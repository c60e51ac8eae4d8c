#include "base/openmp.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>

typedef struct mask {
    cpu_set_t parts[SW_MAX_CPUS / CPU_SETSIZE];
} mask;

/* The library does not link OpenMP itself, so its calls are looked up. */
static void add_place(int place, mask *cpus)
{
    int (*count)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
    void (*list)(int, int *) = (void (*)(int, int *))dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
    int n = count && list ? count(place) : 0;
    int *ids = n > 0 ? calloc((size_t)n, sizeof *ids) : NULL;
    if (!ids)
        return;
    list(place, ids);
    for (int i = 0; i < n; i++)
        CPU_SET_S((size_t)ids[i], sizeof *cpus, cpus->parts);
    free(ids);
}

void sw_openmp_unbind(void)
{
    int (*count_places)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_num_places");
    int n_places = count_places ? count_places() : 0;
    mask own, places = {0};
    if (n_places < 2 || sched_getaffinity(0, sizeof own, own.parts) != 0)
        return;
    add_place(0, &places);
    if (!CPU_EQUAL_S(sizeof own, own.parts, places.parts))
        return;
    for (int place = 1; place < n_places; place++)
        add_place(place, &places);
    sched_setaffinity(0, sizeof places, places.parts);
}

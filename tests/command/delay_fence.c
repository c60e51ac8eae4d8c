/* Makes rank 0 hear late that the first fence of MPI_Init has ended, as it does when Slurm's daemon is busy.
 * Open MPI finds this definition before that of the PMIx library. */
#include "base/clock.h"
#include "base/environment.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

typedef void release_fn(int status, void *user);
typedef int fence_fn(const void *ranks, size_t n_ranks, const void *options, size_t n_options,
                     release_fn *release, void *user);

__attribute__((visibility("default"))) fence_fn PMIx_Fence_nb;

static struct {
    release_fn *release;
    int status;
} first;

static void *sleep_and_release(void *user)
{
    sw_sleep_s(0.5);
    first.release(first.status, user);
    return NULL;
}

/* PMIx's own thread must go on answering meanwhile. */
static void release_later(int status, void *user)
{
    first.status = status;
    pthread_t thread;
    if (pthread_create(&thread, NULL, sleep_and_release, user) == 0)
        pthread_detach(thread);
}

int PMIx_Fence_nb(const void *ranks, size_t n_ranks, const void *options, size_t n_options,
                  release_fn *release, void *user)
{
    fence_fn *fence;
    *(void **)&fence = dlsym(dlopen("libpmix.so.2", RTLD_LAZY), "PMIx_Fence_nb");
    if (!first.release && strcmp(sw_environment_value("PMIX_RANK"), "0") == 0) {
        first.release = release;
        release = release_later;
    }
    return fence(ranks, n_ranks, options, n_options, release, user);
}

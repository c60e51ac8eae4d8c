/* Linked into the programs of a sanitized build.
 *
 * Open MPI leaks as it starts and ends, mostly in plug-ins that it unloads. Telling those leaks from ours by
 * whole stacks would take slow unwinding at every allocation, which makes the tests several times slower. So
 * these wrappers of MPI's profiling interface leave that memory out of the search, and plug-ins stay loaded,
 * so that leaks.supp can name them for what their own threads leak. */
#include <dlfcn.h>
#include <mpi.h>
#include <sanitizer/lsan_interface.h>

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    __lsan_disable();
    int code = PMPI_Init_thread(argc, argv, required, provided);
    __lsan_enable();
    return code;
}

int MPI_Finalize(void)
{
    __lsan_disable();
    int code = PMPI_Finalize();
    __lsan_enable();
    return code;
}

__attribute__((visibility("default"))) int dlclose(void *handle)
{
    (void)handle;
    return 0;
}

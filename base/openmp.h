/* oneDNN brings in an OpenMP runtime. Where OMP_PROC_BIND, OMP_PLACES or GOMP_CPU_AFFINITY is set, as it is
 * on many clusters, that runtime binds the process to its first place before main() starts. Every thread and
 * child process would inherit that one core. */
#ifndef SW_BASE_OPENMP_H
#define SW_BASE_OPENMP_H

enum { SW_MAX_CPUS = 8192 }; /* hardware threads of a host; Linux can have no more */

/* If the calling thread has that binding, lets it run on all of OpenMP's places. They lie inside the binding
 * that the process was started with. */
void sw_openmp_unbind(void);

#endif

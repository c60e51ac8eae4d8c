/* The one place that reads or writes the process's environment. */
#ifndef SW_BASE_ENVIRONMENT_H
#define SW_BASE_ENVIRONMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

void sw_environment_visit(void (*visit)(void *context, const char *name, const char *value), void *context);

/* NULL if it is unset. */
const char *sw_environment_value(const char *name);

/* Whether mpirun, srun or their like started this process. */
bool sw_environment_has_launcher(void);

/* Whether it was Open MPI's mpirun, and not MPICH's launcher inside of that. */
bool sw_environment_has_open_mpi_launcher(void);

/* The name of a variable by which an MPI's launcher shows that it started several processes, or NULL. */
const char *sw_environment_sign_of_peers(void);

/* The launcher's process on this host: the parent, or the nearest ancestor that is no wrapper of this rank.
 */
pid_t sw_environment_launcher_pid(void);

/* How many tasks srun started with this one, unless that is an interactive shell; otherwise 0. */
int64_t sw_environment_slurm_tasks(void);

/* How many CPUs Slurm granted the job on this host, or 0 if it does not say. */
int sw_environment_slurm_cpus(void);

/* How many processes of the job the launcher started on this host, and which of them this one is. Without a
 * launcher that tells, it is the only one. */
typedef struct sw_local_rank {
    int index, count;
} sw_local_rank;

sw_local_rank sw_environment_local_rank(void);

const char *sw_environment_temporary_folder(void);

/* A value for a library that takes it from the environment alone, lent while that library starts. */
typedef struct sw_loan {
    const char *name, *value;
    bool overrides; /* the user's value too; otherwise that one stays */
    bool lent;
    const char *before;
} sw_loan;

void sw_environment_lend(sw_loan *loans, size_t n);
void sw_environment_take_back(const sw_loan *loans, size_t n);

#endif

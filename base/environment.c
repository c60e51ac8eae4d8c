#include "base/environment.h"

#include "base/numbers.h"
#include "base/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void sw_environment_visit(void (*visit)(void *context, const char *name, const char *value), void *context)
{
    for (char **variable = environ; variable && *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (!equals)
            continue;
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)(equals - *variable), *variable);
        visit(context, name, equals + 1);
    }
}

const char *sw_environment_value(const char *name)
{
    return getenv(name);
}

static int count_in(const char *name)
{
    const char *text = getenv(name);
    int64_t count;
    return text && sw_parse_count(text, &count) && count <= INT_MAX ? (int)count : 0;
}

/* ---- MPI's launchers ---- */

/* MPICH, Intel MPI and MVAPICH speak PMI, over a descriptor or a port. */
static bool has_pmi(void)
{
    return getenv("PMI_RANK") || getenv("PMI_PORT");
}

bool sw_environment_has_launcher(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || has_pmi();
}

bool sw_environment_has_open_mpi_launcher(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE") && !has_pmi();
}

/* The variable in which the mpirun or mpiexec that started this process numbers it, or NULL. */
static const char *name_of_local_rank(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"};
    for (size_t i = 0; i < SW_COUNT(names); i++)
        if (getenv(names[i]))
            return names[i];
    return NULL;
}

/* Launchers may run inside each other, so the first that gives the job's size decides. Some give only a rank,
 * or a count for this host. */
const char *sw_environment_sign_of_peers(void)
{
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"};
    if (getenv("SLURM_PTY_PORT") &&
        !name_of_local_rank()) /* srun's interactive shell runs its commands once */
        return NULL;
    for (size_t i = 0; i < SW_COUNT(sizes); i++)
        if (count_in(sizes[i]) > 0)
            return count_in(sizes[i]) > 1 ? sizes[i] : NULL;
    if (count_in("MPI_LOCALNRANKS") > 1)
        return "MPI_LOCALNRANKS";
    const char *rank = getenv("PMI_ID") ? "PMI_ID" : "PMIX_RANK";
    return count_in(rank) > 0 ? rank : NULL;
}

/* The number after `label` in the first entry that starts with it, in a file of a process; otherwise -1. */
static long number_of_process(pid_t pid, const char *name, int separator, const char *label)
{
    char path[64], *entry = NULL;
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    long number = -1;
    for (size_t capacity = 0; number < 0 && getdelim(&entry, &capacity, separator, file) > 0;)
        if (strncmp(entry, label, strlen(label)) == 0)
            number = strtol(entry + strlen(label), NULL, 10);
    free(entry);
    fclose(file);
    return number;
}

/* A script that runs the program for a rank has that rank's variables, and its binding. */
pid_t sw_environment_launcher_pid(void)
{
    const char *name = name_of_local_rank();
    pid_t pid = getppid();
    if (!name)
        return pid;
    char label[64];
    snprintf(label, sizeof label, "%s=", name);
    for (long parent; number_of_process(pid, "environ", '\0', label) >= 0 &&
                      (parent = number_of_process(pid, "status", '\n', "PPid:")) > 0;)
        pid = (pid_t)parent;
    return pid;
}

/* ---- Slurm ---- */

/* An mpirun inside an allocation starts its daemons as a step, whose variables its ranks then inherit. */
int64_t sw_environment_slurm_tasks(void)
{
    return name_of_local_rank() || getenv("SLURM_PTY_PORT") ? 0 : count_in("SLURM_STEP_NUM_TASKS");
}

/* Slurm lists a count for each node, as in "4(x2),3" for 4, 4 and 3. */
static int slurm_count_on_node(const char *name)
{
    int node = count_in("SLURM_NODEID");
    char *end;
    for (const char *list = getenv(name); list; list = strchr(list, ',') ? strchr(list, ',') + 1 : NULL) {
        long count = strtol(list, &end, 10);
        long n_nodes = strncmp(end, "(x", 2) == 0 ? strtol(end + 2, NULL, 10) : 1;
        if (node < n_nodes || n_nodes < 1)
            return count > 0 && count <= INT_MAX ? (int)count : 0;
        node -= (int)n_nodes;
    }
    return 0;
}

/* Nodes are numbered within the step, so the job's list serves only a step that has all of them. */
int sw_environment_slurm_cpus(void)
{
    bool has_all_nodes = count_in("SLURM_STEP_NUM_NODES") == count_in("SLURM_JOB_NUM_NODES");
    return (int)sw_max(count_in("SLURM_CPUS_ON_NODE"),
                       has_all_nodes ? slurm_count_on_node("SLURM_JOB_CPUS_PER_NODE") : 0);
}

/* ---- Any launcher ---- */

sw_local_rank sw_environment_local_rank(void)
{
    const sw_local_rank told[] = {
        {count_in("OMPI_COMM_WORLD_LOCAL_RANK"), count_in("OMPI_COMM_WORLD_LOCAL_SIZE")},
        {count_in("MPI_LOCALRANKID"), count_in("MPI_LOCALNRANKS")},
        {count_in("SLURM_LOCALID"), slurm_count_on_node("SLURM_STEP_TASKS_PER_NODE")}};
    for (size_t i = 0; i < SW_COUNT(told); i++)
        if (told[i].count > 0)
            return told[i];
    return (sw_local_rank){0, 1};
}

/* ---- Folders and loans ---- */

const char *sw_environment_temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && access(folder, W_OK) == 0 ? folder : "/tmp";
}

void sw_environment_lend(sw_loan *loans, size_t n)
{
    for (sw_loan *loan = loans; loan < loans + n; loan++) {
        loan->before = getenv(loan->name); /* setenv() never frees a value */
        loan->lent = (!loan->before || loan->overrides) && setenv(loan->name, loan->value, 1) == 0;
    }
}

void sw_environment_take_back(const sw_loan *loans, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (loans[i].lent && loans[i].before)
            setenv(loans[i].name, loans[i].before, 1);
        else if (loans[i].lent)
            unsetenv(loans[i].name);
}

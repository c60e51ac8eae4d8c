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

bool sw_environment_has_launcher(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

bool sw_environment_bound_by_default(void)
{
    return getenv("OMPI_MCA_orte_bound_at_launch") && !getenv("OMPI_MCA_hwloc_base_binding_policy") &&
           !getenv("OMPI_MCA_hwloc_base_cpu_list") && !getenv("OMPI_MCA_hwloc_base_cpu_set");
}

/* An mpirun inside an allocation starts its daemons as a step, whose variables its ranks then inherit. */
int64_t sw_environment_slurm_tasks(void)
{
    const char *text = getenv("OMPI_COMM_WORLD_SIZE") ? NULL : getenv("SLURM_STEP_NUM_TASKS");
    int64_t n_tasks;
    return text && !getenv("SLURM_PTY_PORT") && sw_parse_count(text, &n_tasks) ? n_tasks : 0;
}

static int count_in(const char *name)
{
    const char *text = getenv(name);
    int64_t count;
    return text && sw_parse_count(text, &count) && count <= INT_MAX ? (int)count : 0;
}

/* Slurm lists the tasks of each node, as in "4(x2),3" for 4, 4 and 3. */
static int slurm_tasks_on_node(const char *list, int node)
{
    for (char *end; list; list = strchr(list, ',') ? strchr(list, ',') + 1 : NULL) {
        long n_tasks = strtol(list, &end, 10);
        long n_nodes = strncmp(end, "(x", 2) == 0 ? strtol(end + 2, NULL, 10) : 1;
        if (node < n_nodes || n_nodes < 1)
            return n_tasks > 0 && n_tasks <= INT_MAX ? (int)n_tasks : 0;
        node -= (int)n_nodes;
    }
    return 0;
}

sw_local_rank sw_environment_local_rank(void)
{
    const sw_local_rank told[] = {
        {count_in("OMPI_COMM_WORLD_LOCAL_RANK"), count_in("OMPI_COMM_WORLD_LOCAL_SIZE")},
        {count_in("MPI_LOCALRANKID"), count_in("MPI_LOCALNRANKS")},
        {count_in("SLURM_LOCALID"),
         slurm_tasks_on_node(getenv("SLURM_STEP_TASKS_PER_NODE"), count_in("SLURM_NODEID"))}};
    for (size_t i = 0; i < SW_COUNT(told); i++)
        if (told[i].count > 0)
            return told[i];
    return (sw_local_rank){0, 1};
}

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

#include "cli/launch/allocation.h"

#include "base/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool cli_is_in_allocation(void)
{
    return sw_environment_value("SLURM_JOB_ID") && sw_environment_value("SLURM_JOB_NODELIST");
}

/* Gives the output without its last line end, to be freed by the caller whatever the result. */
static sw_status ask(const char *command, char **answer)
{
    FILE *output = popen(command, "re"); /* NOLINT(cert-env33-c): its words are ours, or checked */
    ssize_t length = output ? getdelim(answer, &(size_t){0}, '\0', output) : 0;
    if ((output && pclose(output) != 0) || length < 2)
        return sw_fail(SW_ERR_RUNTIME, "cannot find out what the Slurm allocation holds: '%.200s' failed",
                       command);
    (*answer)[length - 1] = '\0';
    return SW_OK;
}

/* Turns "a[1-2]" into "a1,a2". The ranges end at the first character that none can hold. */
static sw_status expand(const char *ranges, char **list)
{
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-[],";
    char *command;
    if (asprintf(&command, "scontrol show hostnames '%.*s'", (int)strspn(ranges, allowed), ranges) < 0)
        return sw_fail_memory("a command line");
    sw_status status = ask(command, list);
    free(command);
    for (char *end = *list; status == SW_OK && (end = strchr(end, '\n'));)
        *end = ',';
    return status;
}

sw_status cli_allocation_list_hosts(char **list)
{
    return expand(sw_environment_value("SLURM_JOB_NODELIST"), list);
}

/* The line ends as in "GRES=gpu:a100:2(IDX:0,3),gpu:1(IDX:4),nic:1(IDX:0)". */
static int count_gpus(const char *line)
{
    int n_gpus = 0;
    for (const char *at = line; (at = strstr(at, "gpu:")); at++) {
        const char *end = at + strcspn(at, "(,");
        if (at[-1] == '=' || at[-1] == ',')
            n_gpus += (int)strtol((const char *)memrchr(at, ':', (size_t)(end - at)) + 1, NULL, 10);
    }
    return n_gpus;
}

/* Slurm may describe all the jobs of an array when it is asked for one of them. */
static sw_status read_groups(char *description, cli_allocated_gpus *gpus)
{
    const long own_id = strtol(sw_environment_value("SLURM_JOB_ID"), NULL, 10);
    long id = -1;
    int n_before = -1;
    for (char *line; (line = strsep(&description, "\n"));) {
        line += strspn(line, " ");
        if (strncmp(line, "JobId=", 6) == 0)
            id = strtol(line + 6, NULL, 10);
        if (id != own_id || strncmp(line, "Nodes=", 6) != 0)
            continue;
        int n_gpus = count_gpus(line);
        gpus->are_uneven |= n_before >= 0 && n_gpus != n_before;
        n_before = n_gpus;
        if (n_gpus == 0)
            continue;
        if (!SW_PUSH(gpus->groups, (cli_gpu_group){NULL, n_gpus}))
            return sw_fail_memory("the list of hosts");
        SW_TRY(expand(line + 6, &gpus->groups.at[gpus->groups.n - 1].hosts));
    }
    return SW_OK;
}

sw_status cli_allocation_find_gpus(const cli_allocated_gpus **gpus)
{
    static cli_allocated_gpus found;
    static bool is_known;
    *gpus = &found;
    if (is_known)
        return SW_OK;
    char *description = NULL;
    sw_status status = ask("scontrol --details show job \"$SLURM_JOB_ID\"", &description);
    if (status == SW_OK)
        status = read_groups(description, &found);
    free(description);
    is_known = status == SW_OK;
    while (!is_known && found.groups.n > 0)
        free(found.groups.at[--found.groups.n].hosts);
    return status;
}

int cli_allocation_count_gpus(const cli_allocated_gpus *gpus, const char *host)
{
    SW_EACH (group, gpus->groups)
        for (const char *at = group->hosts; (at = strstr(at, host)); at++)
            if ((at == group->hosts || at[-1] == ',') && strcspn(at, ",") == strlen(host))
                return group->n_gpus;
    return 0;
}

#include "cli/launch/hosts.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "cli/common/print.h"
#include "cli/launch/allocation.h"
#include "cli/launch/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A name goes to ssh and from there to a shell, so it may hold nothing that either would obey. */
static bool is_host_name(const char *name)
{
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    return *name && *name != '-' && !name[strspn(name, allowed)] && strlen(name) < sizeof(cli_host){0}.name;
}

static sw_status add_host(cli_hosts *hosts, char *entry)
{
    const char *name = strsep(&entry, ":");
    int64_t n_ranks = 0;
    if (!is_host_name(name))
        return sw_fail(SW_ERR_SETTING, "--hosts has '%.200s', which is no host name; write it as in a:2,b:1",
                       name);
    if (entry && (!sw_parse_count(entry, &n_ranks) || n_ranks < 1 || n_ranks > CLI_MOST_RANKS))
        return sw_fail(SW_ERR_SETTING,
                       "--hosts gives '%s' '%.200s' ranks; that must be a number from 1 to %d", name, entry,
                       CLI_MOST_RANKS);
    SW_EACH (host, *hosts)
        if (strcasecmp(host->name, name) == 0)
            return sw_fail(SW_ERR_SETTING, "--hosts names '%s' twice; for two ranks there, write %s:2", name,
                           name);
    cli_host host = {.n_ranks = (int)n_ranks};
    snprintf(host.name, sizeof host.name, "%s", name);
    return SW_PUSH(*hosts, host) ? SW_OK : sw_fail_memory("the list of hosts");
}

static sw_status add_hosts(cli_hosts *hosts, const char *list)
{
    char *copy = strdup(list), *rest = copy;
    sw_status status = copy ? SW_OK : sw_fail_memory("the list of hosts");
    while (status == SW_OK && rest)
        status = add_host(hosts, strsep(&rest, ","));
    free(copy);
    return status;
}

static sw_status find_hosts(const cli_flags *flags, cli_hosts *hosts)
{
    if (flags->host_list)
        return add_hosts(hosts, flags->host_list);
    if (!cli_is_in_allocation())
        return add_hosts(hosts, "localhost");
    char *list = NULL;
    sw_status status = cli_allocation_list_hosts(&list);
    if (status == SW_OK)
        status = add_hosts(hosts, list);
    free(list);
    return status;
}

/* Hosts for which no rank is left are dropped from the list. */
static void distribute_ranks(cli_hosts *hosts, int64_t n_ranks, int64_t n_open)
{
    size_t n_kept = 0;
    SW_EACH (host, *hosts) {
        if (host->n_ranks == 0) {
            host->n_ranks = (int)sw_ceil_div(n_ranks, n_open--);
            n_ranks -= host->n_ranks;
        }
        if (host->n_ranks > 0)
            hosts->at[n_kept++] = *host;
    }
    if (n_kept < hosts->n)
        cli_say("note: --ranks leaves %zu of the %zu hosts unused", hosts->n - n_kept, hosts->n);
    hosts->n = n_kept;
}

sw_status cli_hosts_choose(const cli_flags *flags, cli_hosts *hosts)
{
    SW_TRY(find_hosts(flags, hosts));
    int64_t n_given = 0, n_open = 0;
    SW_EACH (host, *hosts) {
        n_given += host->n_ranks;
        n_open += host->n_ranks == 0;
    }
    if (n_given > CLI_MOST_RANKS)
        return sw_fail(SW_ERR_SETTING, "--hosts has %" PRId64 " ranks, but launch starts at most %d", n_given,
                       CLI_MOST_RANKS);
    if (!flags->launch_ranks)
        return SW_OK;
    if (flags->launch_ranks < n_given || (flags->launch_ranks > n_given && n_open == 0))
        return sw_fail(SW_ERR_SETTING,
                       "--ranks is %" PRId64 ", but the numbers in --hosts add up to %" PRId64
                       "; leave out one or the other",
                       flags->launch_ranks, n_given);
    distribute_ranks(hosts, flags->launch_ranks - n_given, n_open);
    return SW_OK;
}

int cli_hosts_count_ranks(const cli_hosts *hosts)
{
    int n_ranks = 0;
    SW_EACH (host, *hosts)
        n_ranks += host->is_used ? host->n_ranks : 0;
    return n_ranks;
}

double cli_hosts_answer_s(const cli_hosts *hosts)
{
    double slowest_s = 0;
    SW_EACH (host, *hosts)
        slowest_s = host->is_used && host->answer_s > slowest_s ? host->answer_s : slowest_s;
    return slowest_s;
}

cli_host *cli_hosts_find_rank(const cli_hosts *hosts, int rank)
{
    SW_EACH (host, *hosts)
        if (host->is_used && (rank -= host->n_ranks) < 0)
            return host;
    return NULL;
}

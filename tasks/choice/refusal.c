#include "tasks/choice/refusal.h"

#include "base/text.h"
#include "mesh/transport.h"
#include "tasks/choice/trial.h"

#include <stdlib.h>

enum { MOST_RANKS_SUGGESTED = 4096, RANKS_ON_A_LARGE_HOST = 64, REMEDY_BYTES = 320 };

/* Remedies are tried on the first and the last rank, as if all ranks had this budget. */
static bool fits_everywhere(const sw_job *job, const sw_budget *budget, sw_rank_budget each)
{
    sw_rank_budget ends[] = {each, each};
    ends[0].rank = 0;
    ends[1].rank = sw_grid_n_ranks(&job->grid) - 1;
    sw_budget alone = {ends, ends[1].rank ? 2 : 1, .note_trial = budget->note_trial, .user = budget->user};
    bool fits = false;
    return sw_budget_suffices(job, &alone, &fits) == SW_OK && fits;
}

/* ---- More ranks ---- */

static bool fits_on(const sw_job *job, const sw_budget *budget, sw_rank_budget each, int n_ranks)
{
    /* A job on one host is taken to stay there, up to a host's size. Another is taken to get more hosts. */
    int64_t own_bytes = each.process_bytes - sw_transport_shared_bytes(each.ranks_on_host);
    if (each.ranks_on_host == sw_grid_n_ranks(&job->grid))
        each.ranks_on_host = (int)sw_max(each.ranks_on_host, sw_min(n_ranks, RANKS_ON_A_LARGE_HOST));
    each.process_bytes =
        sw_max(own_bytes, sw_typical_process_bytes(n_ranks)) + sw_transport_shared_bytes(each.ranks_on_host);

    sw_job larger = *job;
    larger.tiles = NULL;
    larger.grid = sw_grid_plain(n_ranks);
    larger.shares = larger.shard_weights = NULL;
    larger.first_samples = NULL;
    bool fits = sw_job_share_batch(&larger) == SW_OK && fits_everywhere(&larger, budget, each);
    free(larger.first_samples);
    return fits;
}

/* `which` follows the word "ranks". */
static void suggest_ranks(const sw_job *job, const sw_budget *budget, sw_rank_budget each, const char *which,
                          char *remedies)
{
    if (job->grid.n_dims > 1 || !job->batch_dims || job->has_collectives) /* the mesh is the program's own */
        return;
    int too_few = sw_grid_n_ranks(&job->grid), enough = 2 * too_few;
    for (; enough <= MOST_RANKS_SUGGESTED && !fits_on(job, budget, each, enough); enough *= 2)
        too_few = enough;
    if (enough > MOST_RANKS_SUGGESTED)
        return;
    while (enough - too_few > 1 + too_few / 64) {
        int middle = (too_few + enough) / 2;
        *(fits_on(job, budget, each, middle) ? &enough : &too_few) = middle;
    }
    sw_append(remedies, REMEDY_BYTES, ", or run it on %d ranks%s", enough, which);
}

/* ---- Fewer pinned settings ---- */

static void suggest_unpinning(const sw_job *job, const sw_budget *budget, sw_rank_budget each, char *remedies)
{
    const struct {
        bool is_pinned;
        const char *name;
    } settings[] = {{job->micro_batch != SW_AUTO, "the micro-batch"},
                    {job->config->prefetch != SW_AUTO, "SHARDWEAVE_PREFETCH"},
                    {job->config->reshard != SW_AUTO, "SHARDWEAVE_RESHARD"},
                    {job->config->recompute.whole != SW_AUTO, "SHARDWEAVE_RECOMPUTE"}};
    char names[128] = "";
    for (size_t i = 0; i < SW_COUNT(settings); i++)
        if (settings[i].is_pinned)
            sw_append(names, sizeof names, "%s%s", *names ? " and " : "", settings[i].name);

    sw_config config = *job->config;
    config.prefetch = config.reshard = config.recompute.whole = SW_AUTO;
    sw_job unpinned = *job;
    unpinned.config = &config;
    unpinned.micro_batch = SW_AUTO;
    if (*names && fits_everywhere(&unpinned, budget, each))
        sw_append(remedies, REMEDY_BYTES, ", or leave %s to the planner", names);
}

/* ---- The message ---- */

/* Finds a budget like that of the rank which has least, with the most leeway that any rank needs. */
static sw_status find_tightest(const sw_budget *budget, sw_rank_budget *tightest, bool *budgets_differ)
{
    *tightest = budget->ranks[0];
    int64_t most_bytes = tightest->bytes;
    for (size_t i = 1; i < budget->n_ranks; i++) {
        *tightest = budget->ranks[i].bytes < tightest->bytes ? budget->ranks[i] : *tightest;
        most_bytes = sw_max(most_bytes, budget->ranks[i].bytes);
    }
    int64_t most[] = {-tightest->bytes, tightest->leeway_bytes, most_bytes};
    if (budget->vote)
        SW_TRY(budget->vote(budget->user, most, SW_COUNT(most)));
    tightest->bytes = -most[0];
    tightest->leeway_bytes = most[1];
    *budgets_differ = most[2] / SW_MIB > tightest->bytes / SW_MIB;
    return SW_OK;
}

/* Returns the budget that has the smallest accelerator, or NULL if none of those tried here has one. */
static const sw_rank_budget *smallest_accelerator(const sw_budget *budget)
{
    const sw_rank_budget *smallest = NULL;
    for (const sw_rank_budget *rank = budget->ranks; rank < budget->ranks + budget->n_ranks; rank++)
        if (rank->accelerator_bytes && (!smallest || rank->accelerator_bytes < smallest->accelerator_bytes))
            smallest = rank;
    return smallest;
}

static void name_host_memory(const sw_budget *budget, const sw_search_result *found, int64_t leeway_bytes,
                             char *remedies)
{
    if (budget->is_from_hosts)
        sw_append(remedies, REMEDY_BYTES, "add %lldM to each rank's \"memory\"",
                  (long long)sw_ceil_div(found->host_excess_bytes, SW_MIB));
    else
        sw_append(remedies, REMEDY_BYTES, "set SHARDWEAVE_MEMORY=%lldM",
                  (long long)sw_ceil_div(found->peak_bytes, SW_MIB) + leeway_bytes / SW_MIB);
}

static sw_status refuse_for_accelerator(const sw_job *job, const sw_budget *budget,
                                        const sw_search_result *found, int64_t leeway_bytes)
{
    long long needed_mib = sw_ceil_div(found->missed_accelerator_bytes, SW_MIB);
    char remedies[REMEDY_BYTES] = "";
    sw_append(remedies, sizeof remedies, "set %s%lldM",
              budget->is_from_hosts ? "\"device_memory\" to " : "SHARDWEAVE_DEVICE_MEMORY=", needed_mib);
    if (found->host_excess_bytes > 0 && found->peak_bytes < SW_UNKNOWN_BYTES) {
        sw_append(remedies, sizeof remedies, " and ");
        name_host_memory(budget, found, leeway_bytes, remedies);
    } else if (job->training && job->config->offload == 0) {
        sw_append(remedies, sizeof remedies, " or SHARDWEAVE_OFFLOAD=auto");
    }
    const sw_rank_budget *smallest = smallest_accelerator(budget);
    if (smallest)
        suggest_ranks(job, budget, *smallest, " with such an accelerator", remedies);
    return sw_fail(SW_ERR_MEMORY, "the job needs %lld MiB on an accelerator whose budget is less; %s",
                   needed_mib, remedies);
}

sw_status sw_budget_refuse(const sw_job *job, const sw_budget *budget, const sw_search_result *found)
{
    sw_rank_budget tightest;
    bool budgets_differ = false;
    SW_TRY(find_tightest(budget, &tightest, &budgets_differ));
    if (found->missed_accelerator_bytes > 0)
        return refuse_for_accelerator(job, budget, found, tightest.leeway_bytes);
    long long budget_mib = tightest.bytes / SW_MIB;
    if (found->peak_bytes >= SW_UNKNOWN_BYTES)
        return sw_fail(SW_ERR_MEMORY,
                       "the job needs more than the budget of %lld MiB for its lists of tasks alone; raise "
                       "%s, or choose a smaller model, micro-batch or sequence length",
                       budget_mib, budget->is_from_hosts ? "\"memory\"" : "SHARDWEAVE_MEMORY");

    char remedies[REMEDY_BYTES] = "", which[48] = "";
    if (budgets_differ)
        sw_append(which, sizeof which, " of %lld MiB each", budget_mib);
    name_host_memory(budget, found, tightest.leeway_bytes, remedies);
    suggest_ranks(job, budget, tightest, which, remedies);
    suggest_unpinning(job, budget, tightest, remedies);
    if (sw_job_packs(job))
        sw_append(remedies, sizeof remedies, ", or cut its longest sample, which has %lld positions",
                  (long long)job->packing.longest);
    if (budget->is_from_hosts)
        return sw_fail(SW_ERR_MEMORY, "the job does not fit the hosts; %s", remedies);
    return sw_fail(SW_ERR_MEMORY,
                   "the job needs %lld MiB on its fullest rank, but the budget is %lld MiB; %s",
                   (long long)sw_ceil_div(found->peak_bytes, SW_MIB), budget_mib, remedies);
}

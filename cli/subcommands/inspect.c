/* shardweave inspect */
#include "cli/common/print.h"
#include "cli/job/facts.h"
#include "cli/job/optimizer.h"
#include "cli/report/history.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

static sw_status print_json(const sw_checkpoint_info *info, const cli_totals *totals,
                            const cli_origin *origin)
{
    json_t *facts = json_object();
    for (size_t i = 0; i < info->n_facts; i++)
        json_object_set_new(facts, info->facts[i].name, json_string(info->facts[i].value));
    json_t *all = json_pack(
        "{so?,si,ss,sI,sI,si,ss,ss,ss,sI,so?,so?,sI,so}", "path", json_string(info->path), "version",
        info->version, "time", info->time, "step", (json_int_t)info->step, "bytes", (json_int_t)info->bytes,
        "ranks", info->n_ranks, "layout", info->layout, "settings", info->choice, "optimizer",
        info->optimizer, "parameters", (json_int_t)info->n_parameters, "model",
        *origin->name ? json_string(origin->name) : NULL, "loss", json_real(totals->latest.result.loss),
        "tokens", (json_int_t)totals->n_targets, "facts", facts);
    if (!all)
        return sw_fail_memory("the description");
    json_dumpf(all, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(all);
    return SW_OK;
}

static void print_row(const char *name, const char *value)
{
    cli_print_line("%-14s  %s", name, value);
}

static void print_text(const sw_checkpoint_info *info, const cli_totals *totals, const cli_origin *origin)
{
    char text[256];
    print_row("checkpoint", info->path);
    snprintf(text, sizeof text, "whole; %s bytes from %d rank%s, in version %d of the format",
             cli_quantity((double)info->bytes).text, info->n_ranks, info->n_ranks == 1 ? "" : "s",
             info->version);
    print_row("files", text);
    print_row("saved", info->time);
    int length = snprintf(text, sizeof text, "%" PRId64, info->step);
    if (isfinite(totals->latest.result.loss))
        snprintf(text + length, sizeof text - (size_t)length, ", with a loss of %.4f after %s tokens",
                 totals->latest.result.loss, cli_quantity((double)totals->n_targets).text);
    print_row("step", text);
    if (*origin->name)
        print_row("model", origin->name);
    print_row("parameters", cli_quantity((double)info->n_parameters).text);
    print_row("optimizer", info->optimizer);
    print_row("layout", info->layout);
    print_row("settings", info->choice);
    for (const sw_fact *fact = info->facts; fact < info->facts + info->n_facts; fact++)
        if (!strchr(fact->value, '\n') && strcmp(fact->name, CLI_OPTIMIZER_FACT) != 0)
            print_row(fact->name, fact->value);
}

sw_status cli_inspect(cli_job *job)
{
    SW_TRY(cli_job_open_checkpoint(job));
    if (job->rank != 0)
        return SW_OK;
    const char *optimizer = cli_facts_find(job, CLI_OPTIMIZER_FACT);
    if (optimizer) /* under Muon, the first parameter's is AdamW */
        job->checkpoint_info.optimizer = optimizer;
    cli_totals totals;
    cli_origin origin;
    cli_history_read(&job->checkpoint_info, &totals, NULL);
    cli_history_read_origin(&job->checkpoint_info, &origin);
    if (job->flags.json)
        return print_json(&job->checkpoint_info, &totals, &origin);
    print_text(&job->checkpoint_info, &totals, &origin);
    return SW_OK;
}

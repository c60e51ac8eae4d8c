#include "cli/job/marks.h"

#include "cli/job/facts.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SAVING ".saving"

cli_path cli_path_in_out(const cli_flags *flags, const char *name)
{
    cli_path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", flags->out, name);
    return joined;
}

/* ---- Reading ---- */

/* Returns the number of bytes with the zero at their end, or 0. A finished run needs its weights too. */
static size_t read_text(const cli_job *job, const char *name, char **text)
{
    if (strcmp(name, CLI_FINISHED) == 0 &&
        access(cli_path_in_out(&job->flags, "model.safetensors").text, F_OK) != 0)
        return 0;
    FILE *file = fopen(cli_path_in_out(&job->flags, name).text, "re");
    if (!file)
        return 0;
    ssize_t length = getdelim(text, &(size_t){0}, '\0', file);
    fclose(file);
    return length > 0 ? (size_t)length + 1 : 0;
}

static sw_status share_text(const cli_job *job, size_t bytes, char **text)
{
    if (job->rank != 0)
        *text = malloc(bytes);
    SW_TRY(sw_agree(job->context, *text ? SW_OK : sw_fail_memory("the facts of a run")));
    return sw_broadcast(job->context, *text, bytes);
}

static sw_status parse(const cli_job *job, const char *name, const char *text, cli_mark *mark)
{
    char *end;
    int64_t n_steps = strtoll(text, &end, 10);
    if (*end != '\n' || n_steps < 1)
        return SW_OK;
    *mark = (cli_mark){n_steps, end[1] ? json_loads(end, 0, NULL) : NULL};
    if (end[1] && !json_is_object(mark->facts))
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' is damaged, so it does not say which run that is; choose another --out",
                       cli_path_in_out(&job->flags, name).text);
    return SW_OK;
}

sw_status cli_mark_read(const cli_job *job, const char *name, cli_mark *mark)
{
    *mark = (cli_mark){0};
    char *text = NULL;
    size_t bytes = job->rank == 0 ? read_text(job, name, &text) : 0;
    sw_status status = sw_broadcast(job->context, &bytes, sizeof bytes);
    if (status == SW_OK && bytes > 0)
        status = share_text(job, bytes, &text);
    if (status == SW_OK && bytes > 0)
        status = sw_agree(job->context, text ? parse(job, name, text, mark) : SW_OK);
    free(text);
    return status;
}

int64_t cli_finished_step_here(const cli_job *job)
{
    char *text = NULL;
    int64_t n_steps = read_text(job, CLI_FINISHED, &text) > 0 ? strtoll(text, NULL, 10) : 0;
    free(text);
    return n_steps;
}

bool cli_was_saving(const cli_job *job)
{
    return access(cli_path_in_out(&job->flags, SAVING).text, F_OK) == 0;
}

/* ---- Writing ---- */

static sw_status gather(const cli_job *job, json_t *object)
{
    cli_facts facts = {0};
    sw_status status = cli_facts_gather(job, CLI_IN_CHECKPOINT | CLI_IN_MARK, &facts);
    SW_EACH (fact, facts.list)
        if (status == SW_OK && json_object_set_new(object, fact->name, json_string(fact->value)) != 0)
            status = sw_fail_memory("the facts of a run");
    cli_facts_free(&facts);
    return status;
}

static bool write_file(const char *name, int64_t n_steps, const json_t *facts)
{
    FILE *file = fopen(name, "wxe");
    if (!file)
        return false;
    fprintf(file, "%" PRId64 "\n", n_steps);
    json_dumpf(facts, file, JSON_INDENT(2));
    fputc('\n', file);
    bool is_whole = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
    return (fclose(file) == 0) & is_whole;
}

static sw_status check_is_ours(const cli_job *job)
{
    char *text = NULL;
    cli_mark mark = {0};
    bool is_foreign = read_text(job, CLI_STARTED, &text) > 0 &&
                      (parse(job, CLI_STARTED, text, &mark) != SW_OK || !mark.facts);
    json_decref(mark.facts);
    free(text);
    if (is_foreign)
        return sw_fail(SW_ERR_IO,
                       "--out '%s' already holds '" CLI_STARTED
                       "', which is no run's; choose another or move that",
                       job->flags.out);
    return SW_OK;
}

/* The draft is named as the library's are, so the next job clears it away if this one is killed. */
sw_status cli_mark_start(const cli_job *job, int64_t n_steps)
{
    char name[48];
    snprintf(name, sizeof name, "." CLI_STARTED ".%d-0.tmp", getpid());
    cli_path draft = cli_path_in_out(&job->flags, name), mark = cli_path_in_out(&job->flags, CLI_STARTED);
    json_t *facts = json_object();
    sw_status status = check_is_ours(job);
    if (status == SW_OK)
        status = gather(job, facts);
    if (status == SW_OK && !(write_file(draft.text, n_steps, facts) && rename(draft.text, mark.text) == 0))
        status = sw_fail(SW_ERR_IO, "cannot write '%s': %s", mark.text, strerror(errno));
    unlink(draft.text);
    json_decref(facts);
    return status;
}

/* The save goes ahead without the mark if that cannot be made, and reports what is wrong with the folder. */
void cli_mark_saving(const cli_job *job)
{
    FILE *file = fopen(cli_path_in_out(&job->flags, SAVING).text, "wxe");
    if (file)
        fclose(file);
}

sw_status cli_mark_finish(const cli_job *job, int64_t n_steps)
{
    cli_path started = cli_path_in_out(&job->flags, CLI_STARTED),
             mark = cli_path_in_out(&job->flags, CLI_FINISHED);
    if (access(started.text, F_OK) != 0) /* somebody has tidied the folder */
        SW_TRY(cli_mark_start(job, n_steps));
    if (rename(started.text, mark.text) != 0)
        return sw_fail(SW_ERR_IO, "the model is saved, but '%s' cannot be written: %s", mark.text,
                       strerror(errno));
    unlink(cli_path_in_out(&job->flags, SAVING).text);
    return SW_OK;
}

void cli_unmark(const cli_job *job, const char *name)
{
    unlink(cli_path_in_out(&job->flags, name).text);
}

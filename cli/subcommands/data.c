/* shardweave data */
#include "base/environment.h"
#include "cli/common/print.h"
#include "cli/common/terminal.h"
#include "cli/job/job.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_LIMIT = 5, RUN = 4096, SHOWN_STREAM_IDS = 512, FALLBACK_SEQ_LEN = 256 };

typedef struct display {
    const sw_dataset *dataset;
    sw_tokenizer *tokenizer; /* NULL if the model has none, as token files allow; then ids are shown */
    bool has_colour;
    bool is_in_targets, is_at_line_start;
    int64_t n_shown;
} display;

typedef sw_status token_printer(display *d, int64_t index, int32_t id, bool is_target);

/* Prints the first `n` ids of an item. They are read in runs, as a document may be too long to hold. */
static sw_status print_tokens(display *d, const sw_dataset_item *item, int64_t n, token_printer *print)
{
    int32_t ids[RUN];
    bool is_target[RUN];
    for (int64_t first = 0; first < n; first += RUN) {
        int64_t count = sw_min(RUN, n - first);
        SW_TRY(sw_dataset_read_item(d->dataset, item, first, count, ids, is_target));
        for (int64_t i = 0; i < count; i++)
            SW_TRY(print(d, first + i, ids[i], is_target[i]));
        if (ferror(stdout))
            return sw_fail(SW_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    }
    return SW_OK;
}

/* ---- For programs ---- */

static sw_status print_id(display *d, int64_t index, int32_t id, bool is_target)
{
    (void)d, (void)is_target;
    printf(index > 0 ? ", %d" : "%d", id);
    return SW_OK;
}

static sw_status print_learn(display *d, int64_t index, int32_t id, bool is_target)
{
    (void)id;
    return print_id(d, index, is_target, is_target);
}

static sw_status print_json(void *user, const sw_dataset_item *item)
{
    fputs("{\"ids\": [", stdout);
    SW_TRY(print_tokens(user, item, item->n_ids, print_id));
    fputs("], \"learn\": [", stdout);
    SW_TRY(print_tokens(user, item, item->n_ids, print_learn));
    fputs("]}\n", stdout);
    return SW_OK;
}

/* ---- For people ---- */

static void indent(display *d)
{
    if (d->is_at_line_start)
        fputs("    ", stdout);
    d->is_at_line_start = false;
}

static void mark_targets(display *d, bool is_target)
{
    if (is_target == d->is_in_targets)
        return;
    d->is_in_targets = is_target;
    indent(d);
    if (d->has_colour)
        fputs(is_target ? "\033[32m[[" : "]]\033[0m", stdout);
    else
        fputs(is_target ? "[[" : "]]", stdout);
}

/* What is not printable is written as an escape, since a terminal would obey it. */
static void print_text(display *d, const char *text, size_t bytes)
{
    for (size_t at = 0; at < bytes;) {
        cli_character character = cli_first_character(text + at, bytes - at);
        indent(d);
        d->is_at_line_start = character.code == '\n';
        if (character.is_printable)
            fwrite(text + at, 1, character.bytes, stdout);
        else if (character.code == '\n')
            fputs("\\n\n", stdout);
        else if (character.code == '\t' || character.code == '\r')
            fputs(character.code == '\t' ? "\\t" : "\\r", stdout);
        else if (character.bytes == 1)
            printf("\\x%02x", (unsigned char)text[at]);
        else
            printf("\\u%04x", (unsigned)character.code);
        at += character.bytes;
    }
}

static sw_status print_token(display *d, int64_t index, int32_t id, bool is_target)
{
    char number[16];
    const char *text = number;
    size_t bytes = (size_t)snprintf(number, sizeof number, index > 0 ? " %d" : "%d", id);
    if (d->tokenizer)
        SW_TRY(sw_tokenizer_decode(d->tokenizer, id, &text, &bytes));
    mark_targets(d, is_target);
    print_text(d, text, bytes);
    return SW_OK;
}

static sw_status print_item(void *user, const sw_dataset_item *item)
{
    static const char *const kinds[] = {[SW_ITEM_EXAMPLE] = "example",
                                        [SW_ITEM_DOCUMENT] = "document",
                                        [SW_ITEM_TOKENS] = "from a token file"};
    display *d = user;
    int64_t n = item->kind == SW_ITEM_EXAMPLE ? item->n_ids : sw_min(item->n_ids, SHOWN_STREAM_IDS);
    printf("%" PRId64 ". %s: %" PRId64 " tokens, %" PRId64 " targets\n", ++d->n_shown, kinds[item->kind],
           item->n_ids, item->n_targets);
    d->is_at_line_start = true;
    SW_TRY(print_tokens(d, item, n, print_token));
    if (d->tokenizer)
        SW_TRY(print_token(d, n, SW_END_OF_TEXT, d->is_in_targets));
    mark_targets(d, false);
    if (n < item->n_ids)
        printf(" ... and %" PRId64 " more tokens", item->n_ids - n);
    fputs(d->is_at_line_start ? "\n" : "\n\n", stdout);
    return SW_OK;
}

static int compare_lengths(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* Each step has one sequence, and the examples come last. */
static sw_status print_lengths(const cli_job *job)
{
    const sw_dataset_info *info = &job->data_info;
    int64_t n = info->n_examples, *lengths, sorting_bytes = 2 * n * (int64_t)sizeof *lengths;
    if (sorting_bytes > SW_MIB)
        SW_TRY(sw_memory_check(sorting_bytes, "the list of the examples' lengths"));
    lengths = calloc((size_t)n, sizeof *lengths);
    if (!lengths)
        return sw_fail_memory("the examples' lengths");
    sw_status status = SW_OK;
    for (int64_t i = 0; i < n && status == SW_OK; i++)
        status = sw_dataset_measure(job->dataset, info->n_sequences - i, &lengths[i], NULL);
    qsort(lengths, (size_t)n, sizeof *lengths, compare_lengths);
    if (status == SW_OK)
        printf("lengths:    %" PRId64 " to %" PRId64 " tokens an example; half have at most %" PRId64
               ", and 95%% at most %" PRId64 "\n",
               lengths[0] + 1, lengths[n - 1] + 1, lengths[(n - 1) / 2] + 1,
               lengths[sw_ceil_div(95 * n, 100) - 1] + 1);
    free(lengths);
    return status;
}

static sw_status print_counts(const cli_job *job)
{
    const sw_dataset_info *info = &job->data_info;
    if (info->n_examples + info->n_dropped > 0)
        printf("examples:   %" PRId64 ", of which %" PRId64 " are cut; %" PRId64 " more are dropped\n",
               info->n_examples, info->n_truncated, info->n_dropped);
    if (info->n_examples > 0)
        SW_TRY(print_lengths(job));
    if (info->n_documents > 0)
        printf("documents:  %" PRId64 "\n", info->n_documents);
    if (info->n_sequences > info->n_examples)
        printf("sequences:  %" PRId64 " of up to %" PRId64 " positions, from the stream\n",
               info->n_sequences - info->n_examples, job->seq_len);
    printf("an epoch:   %" PRId64 " targets in %" PRId64 " positions\n", info->n_targets, info->n_positions);
    return SW_OK;
}

static sw_status print_for_people(const cli_job *job, display *d)
{
    if (sw_tokenizer_open(job->flags.model, &d->tokenizer) != SW_OK)
        cli_say("note: ids are shown in place of text: %s", sw_last_error());
    const char *terminal = sw_environment_value("TERM"), *refusal = sw_environment_value("NO_COLOR");
    d->has_colour =
        cli_is_terminal(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0 && !(refusal && *refusal);
    puts("Targets are between [[ and ]].\n");
    sw_status status =
        sw_dataset_visit(job->dataset, job->flags.limit ? job->flags.limit : DEFAULT_LIMIT, print_item, d);
    sw_tokenizer_destroy(d->tokenizer);
    return status == SW_OK ? print_counts(job) : status;
}

/* ---- The subcommand ---- */

/* The tokenizer is enough to show the data, so a model that cannot be trained only leaves its limits unknown.
 */
static sw_status find_limits(cli_job *job)
{
    sw_status status = cli_job_declare(job);
    if (status != SW_ERR_FORMAT && status != SW_ERR_UNSUPPORTED && status != SW_ERR_IO)
        return status;
    if (job->rank == 0)
        cli_say("note: the model's limits are unknown, as it cannot be opened: %s", sw_last_error());
    job->model_info.vocabulary = INT32_MAX;
    job->example_len = job->flags.seq_len ? job->flags.seq_len : INT32_MAX;
    job->seq_len = job->flags.seq_len ? job->flags.seq_len : FALLBACK_SEQ_LEN;
    return SW_OK;
}

sw_status cli_data(cli_job *job)
{
    job->flags.batch = 1;
    SW_TRY(find_limits(job));
    SW_TRY(cli_job_open_data(job, false));
    display d = {.dataset = job->dataset};
    if (job->rank != 0)
        return cli_job_agree(job, SW_OK);
    return cli_job_agree(job, job->flags.json
                                  ? sw_dataset_visit(job->dataset, job->flags.limit, print_json, &d)
                                  : print_for_people(job, &d));
}

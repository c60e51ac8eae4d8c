/* The files are digested before and after they are tokenized. An edit that is undone in between leaves the
 * digest as it was, and is told by the file's date of change, which no program can set back. */
#include "formats/text/steady.h"

#include "base/error.h"

#include <stdlib.h>

enum { MOST_ATTEMPTS = 2 };

typedef struct attempt {
    sw_corpus *corpus;
    const sw_input_run *run;
    sw_corpus_opener *open;
    void *state;
    sw_entry_keys *keys;

    uint64_t *stamps; /* one for each file */
    bool has_changed;
    const char *changed_file; /* NULL where only the digest tells */
} attempt;

static sw_status tokenize(attempt *a)
{
    SW_TRY(sw_corpus_add_files(a->corpus, a->run));
    sw_entry_keys after;
    SW_TRY(sw_entry_keys_make(a->corpus, a->run, &after));
    a->has_changed = after.undated != a->keys->undated;
    return SW_OK;
}

/* A file that is half rewritten may not parse, so the stamps are compared after a failure too. */
static sw_status try_once(attempt *a)
{
    a->has_changed = false;
    a->changed_file = NULL;
    for (size_t i = 0; i < a->run->n; i++)
        a->stamps[i] = sw_path_stamp(a->run->files[i]);
    SW_TRY(sw_entry_keys_make(a->corpus, a->run, a->keys));
    SW_TRY(a->open(a->state, *a->keys));
    if (!a->corpus->sinks[SW_SECTION_STREAM].draft.path)
        return SW_OK;
    sw_error failure = {0};
    sw_error_keep(&failure, tokenize(a));
    for (size_t i = 0; i < a->run->n && !a->changed_file; i++)
        if (sw_path_stamp(a->run->files[i]) != a->stamps[i])
            a->changed_file = a->run->files[i];
    a->has_changed |= a->changed_file != NULL;
    return sw_error_raise(&failure);
}

sw_status sw_corpus_add_steady_files(sw_corpus *corpus, const sw_input_run *run, sw_corpus_opener *open,
                                     void *state, sw_entry_keys *keys)
{
    const sw_corpus unstarted = *corpus;
    attempt a = {corpus, run, open, state, keys, .stamps = calloc(run->n, sizeof *a.stamps)};
    if (!a.stamps)
        return sw_fail_memory("a list of files");
    sw_status status = try_once(&a);
    for (int n = 1; a.has_changed && n < MOST_ATTEMPTS; n++) {
        sw_corpus_close(corpus);
        *corpus = unstarted;
        status = try_once(&a);
    }
    free(a.stamps);
    if (!a.has_changed)
        return status;
    return sw_fail(SW_ERR_IO,
                   "'%s'%s keeps changing while it is tokenized; wait until it is complete, or give a copy",
                   a.changed_file ? a.changed_file : run->files[0],
                   a.changed_file ? "" : ", a file after it or the tokenizer");
}

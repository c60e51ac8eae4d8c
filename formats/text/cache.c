#include "formats/text/cache.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/ranks.h"
#include "formats/text/steady.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20, COMPARED_MIB = 64 };

typedef struct fetch {
    const sw_dataset_options *options;
    const sw_input_run *run;
    sw_corpus corpus;   /* only rank 0 starts it, if its cache lacks the entry */
    sw_path folders[2]; /* those that this rank may use, the better first */
    size_t n_folders;
    const char *drafts_folder; /* where the corpus writes */
    char *block;
    sw_entry *entry;

    struct {
        uint64_t key, job; /* `job` tells this fetch from any other */
        int64_t bytes;
    } from_rank_0;
} fetch;

/* ---- Folders ---- */

static sw_status list_folders(fetch *f)
{
    if (f->options->cache)
        return sw_path_join(&f->folders[f->n_folders++], "", f->options->cache);
    const char *caches = sw_environment_value("XDG_CACHE_HOME"), *home = sw_environment_value("HOME");
    if (caches && *caches == '/')
        SW_TRY(sw_path_join(&f->folders[f->n_folders++], caches, "shardweave"));
    else if (home && *home == '/')
        SW_TRY(sw_path_join(&f->folders[f->n_folders++], home, ".cache/shardweave"));
    char name[32];
    snprintf(name, sizeof name, "shardweave-%u", geteuid());
    return sw_path_join(&f->folders[f->n_folders++], sw_environment_temporary_folder(), name);
}

/* Anybody could have made a folder of that name among the temporary files. */
static bool is_trusted(const fetch *f, size_t index)
{
    struct stat facts;
    if (f->options->cache || index + 1 < f->n_folders)
        return true;
    return lstat(f->folders[index].text, &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == geteuid();
}

/* Tokens can be read back as the text, so a default folder is its user's alone. */
static sw_status make_writable(const fetch *f, size_t index)
{
    const char *folder = f->folders[index].text;
    bool existed = sw_path_exists(folder);
    SW_TRY(sw_make_folder(folder));
    if (!is_trusted(f, index))
        return sw_fail(SW_ERR_IO, "'%s' belongs to another user", folder);
    if ((!existed && !f->options->cache && chmod(folder, 0700) != 0) || access(folder, W_OK | X_OK) != 0)
        return sw_fail_errno("write to", folder);
    return SW_OK;
}

static sw_status choose_folder(const fetch *f, const char **folder)
{
    for (size_t i = 0; i < f->n_folders; i++) {
        *folder = f->folders[i].text;
        if (make_writable(f, i) == SW_OK)
            return SW_OK;
    }
    return sw_fail(SW_ERR_IO,
                   "there is no place for the tokenized text: %s; choose another cache folder (--cache)",
                   sw_last_error());
}

static sw_status find_entry(fetch *f)
{
    sw_status status = SW_ERR_IO;
    for (size_t i = 0; i < f->n_folders && status != SW_OK; i++) {
        sw_path path;
        SW_TRY(sw_path_join(&path, f->folders[i].text, sw_entry_name_of(f->from_rank_0.key).text));
        if (is_trusted(f, i))
            status = sw_entry_open(f->entry, path.text, f->from_rank_0.key);
    }
    return status;
}

/* ---- Rank 0's part ---- */

static bool finds_key(fetch *f, uint64_t key)
{
    f->from_rank_0.key = key;
    return find_entry(f) == SW_OK;
}

/* An sw_corpus_opener. */
static sw_status find_or_open_drafts(void *state, sw_entry_keys keys)
{
    fetch *f = state;
    if (finds_key(f, keys.undated) || finds_key(f, keys.dated))
        return SW_OK;
    SW_TRY(choose_folder(f, &f->drafts_folder));
    SW_TRY(sw_corpus_start(&f->corpus));
    for (sw_section section = 0; section < SW_N_SECTIONS; section++)
        SW_TRY(sw_draft_open(&f->corpus.sinks[section].draft, f->drafts_folder,
                             sw_entry_name_of(keys.undated).text));
    return SW_OK;
}

static sw_status find_or_make(fetch *f)
{
    sw_entry_keys keys;
    SW_TRY(sw_corpus_add_steady_files(&f->corpus, f->run, find_or_open_drafts, f, &keys));
    if (!f->entry->file.path) {
        f->from_rank_0.key = f->corpus.n_conversations > 0 ? keys.dated : keys.undated;
        SW_TRY(sw_entry_publish(&f->corpus, f->drafts_folder, f->from_rank_0.key));
        SW_TRY(find_entry(f));
    }
    f->from_rank_0.bytes = f->entry->file.bytes;
    f->from_rank_0.job = sw_random((uint64_t)getpid(), (uint64_t)(sw_now_s() * 1e9));
    return SW_OK;
}

/* ---- Sending it on ---- */

/* Of the ranks that share a host and a folder, the one that makes the `claim` file writes the copy. That is
 * named like a draft, so that one left behind is removed in time. */
static sw_status claim_copy(const fetch *f, sw_path *claim, sw_draft *copy)
{
    const char *folder = NULL;
    char host[HOST_NAME_MAX + 1] = "", name[48];
    gethostname(host, HOST_NAME_MAX);
    snprintf(name, sizeof name, ".claim.%" PRIu64 "-0.tmp", sw_random_named(f->from_rank_0.job, host));
    SW_TRY(choose_folder(f, &folder));
    SW_TRY(sw_path_join(claim, folder, name));
    int descriptor = open(claim->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return errno == EEXIST ? SW_OK : sw_fail_errno("write to", folder);
    close(descriptor);
    return sw_draft_open(copy, folder, sw_entry_name_of(f->from_rank_0.key).text);
}

static sw_status send_entry(sw_context *context, const fetch *f, sw_draft *copy)
{
    sw_status status = SW_OK;
    for (int64_t done = 0; done < f->from_rank_0.bytes; done += BLOCK_BYTES) {
        int64_t bytes = sw_min(BLOCK_BYTES, f->from_rank_0.bytes - done);
        if (sw_ranks_own(context) == 0)
            status = sw_file_read(&f->entry->file, done, bytes, f->block);
        SW_TRY(sw_ranks_agree(context, status));
        SW_TRY(sw_ranks_broadcast(context, f->block, (size_t)bytes));
        if (copy->path)
            status = sw_draft_write(copy, f->block, (size_t)bytes);
    }
    if (copy->path && status == SW_OK)
        status = sw_draft_publish(copy);
    return sw_ranks_agree(context, status);
}

static sw_status share_entry(sw_context *context, fetch *f)
{
    sw_status own = f->entry->file.path ? SW_OK : find_entry(f), status = sw_ranks_agree(context, own);
    if (status == SW_OK || status == SW_ERR_PEER_LOST)
        return status;

    sw_path claim = {""};
    sw_draft copy = {0};
    status = sw_ranks_agree(context, own == SW_OK ? SW_OK : claim_copy(f, &claim, &copy));
    if (*claim.text)
        unlink(claim.text);
    if (status == SW_OK)
        status = send_entry(context, f, &copy);
    sw_draft_close(&copy);
    return status == SW_OK ? sw_ranks_agree(context, own == SW_OK ? SW_OK : find_entry(f)) : status;
}

/* ---- Every rank's part ---- */

static sw_status prepare(fetch *f, int n_ranks, sw_entry_keys *sample)
{
    if (!f->options->model)
        return sw_fail(SW_ERR_ARGUMENT,
                       "'%s' is text, so sw_dataset_options.model must name a folder with a tokenizer",
                       f->run->files[0]);
    if (!f->block)
        return sw_fail_memory("a block of text");
    SW_TRY(list_folders(f));
    for (size_t i = 0; i < f->n_folders; i++)
        if (is_trusted(f, i))
            sw_remove_abandoned_drafts(f->folders[i].text);
    return n_ranks > 1 ? sw_entry_keys_make(&f->corpus, f->run, COMPARED_MIB, sample) : SW_OK;
}

static sw_status fetch_entry(sw_context *context, fetch *f)
{
    sw_entry_keys sample = {0};
    char what[SW_MESSAGE_BYTES];
    snprintf(what, sizeof what, "its data from '%s' on, its tokenizer or its chat template",
             f->run->files[0]);
    SW_TRY(sw_ranks_agree(context, prepare(f, sw_ranks_count(context), &sample)));
    SW_TRY(sw_ranks_compare(context, sample.undated, what));
    SW_TRY(sw_ranks_agree(context, sw_ranks_own(context) == 0 ? find_or_make(f) : SW_OK));
    SW_TRY(sw_ranks_broadcast(context, &f->from_rank_0, sizeof f->from_rank_0));
    return share_entry(context, f);
}

sw_status sw_cache_fetch(sw_context *context, const sw_dataset_options *options, const sw_input_run *run,
                         sw_entry *entry)
{
    *entry = (sw_entry){0};
    const sw_corpus corpus = {
        .model = {options->model, options->chat_template, options->today ? options->today : time(NULL)},
        .vocabulary = options->vocabulary,
        .meter = {options->progress, .user = options->user},
    };
    fetch f = {options, run, corpus, .block = malloc(BLOCK_BYTES), .entry = entry};
    sw_status status = fetch_entry(context, &f);
    sw_corpus_close(&f.corpus);
    free(f.block);
    if (status != SW_OK)
        sw_file_close(&entry->file);
    return status;
}

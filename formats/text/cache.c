#include "formats/text/cache.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/cache_folder.h"
#include "formats/dataset/data_files.h"
#include "formats/ranks.h"
#include "formats/text/steady.h"

#include <time.h>

typedef struct fetch {
    const sw_dataset_options *options;
    const sw_input_run *run;
    sw_corpus corpus; /* only rank 0 starts it, if its cache lacks the entry */
    sw_cache_folders folders;
    const char *drafts_folder; /* where the corpus writes */
    sw_entry *entry;
    sw_mirror *mirror;
    bool is_checked; /* this rank has read the whole entry, so its guard knows every block */

    struct {
        uint64_t key, stamp; /* the stamp is that of its entry's file, once that is open */
        int64_t n_blocks;
    } from_rank_0;
} fetch;

static bool is_rank_0s(const fetch *f, const char *path)
{
    sw_file file;
    bool is_same = f->from_rank_0.stamp && sw_file_open(&file, path) == SW_OK;
    if (is_same) {
        is_same = sw_file_stamp(&file) == f->from_rank_0.stamp;
        sw_file_close(&file);
    }
    return is_same;
}

/* The very file that rank 0 has checked is not read through again. */
static sw_status find_entry(fetch *f)
{
    sw_status status = SW_ERR_IO;
    for (size_t i = 0; i < f->folders.n && status != SW_OK; i++) {
        sw_path path;
        SW_TRY(sw_path_join(&path, f->folders.at[i].text, sw_entry_name_of(f->from_rank_0.key).text));
        if (!sw_cache_folder_is_trusted(&f->folders, i))
            continue;
        f->is_checked = !is_rank_0s(f, path.text);
        status = (f->is_checked ? sw_entry_open : sw_entry_open_unchecked)(f->entry, path.text,
                                                                           f->from_rank_0.key);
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
    SW_TRY(sw_cache_folder_choose(&f->folders, "the tokenized text", &f->drafts_folder));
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
    f->from_rank_0.stamp = sw_file_stamp(&f->entry->file);
    f->from_rank_0.n_blocks = f->entry->file.n_blocks;
    return SW_OK;
}

/* ---- Sending it on ---- */

static sw_status open_copy(fetch *f, const char *name)
{
    sw_path path;
    SW_TRY(sw_path_join(&path, f->mirror->folder.text, name));
    f->is_checked = false;
    return sw_entry_open_unchecked(f->entry, path.text, f->from_rank_0.key);
}

/* Collective. Every later read is compared with these, so no rank can train on other bytes than rank 0's. */
static sw_status share_checksums(sw_context *context, const fetch *f)
{
    enum { RUN = 4096 };
    const sw_file *file = &f->entry->file;
    const int64_t n_blocks = f->from_rank_0.n_blocks;
    SW_TRY(sw_agree(context,
                    f->is_checked || file->n_blocks == n_blocks ? SW_OK : sw_entry_fail_damaged(f->entry)));
    for (int64_t first = 0; first < n_blocks; first += RUN) {
        uint32_t unused[RUN],
            *run = f->is_checked && sw_ranks_own(context) > 0 ? unused : file->checksums + first;
        SW_TRY(sw_broadcast(context, run, (size_t)sw_min(RUN, n_blocks - first) * sizeof *run));
    }
    return SW_OK;
}

/* Collective. */
static sw_status share_entry(sw_context *context, fetch *f)
{
    SW_TRY(sw_broadcast(context, &f->from_rank_0, sizeof f->from_rank_0));
    bool is_first = sw_ranks_own(context) == 0;
    const sw_entry_name name = sw_entry_name_of(f->from_rank_0.key);
    const sw_mirror_request request = {"tokenized text",
                                       1,
                                       &(const char *){name.text},
                                       &(const char *){is_first ? f->entry->file.path : ""},
                                       !is_first && find_entry(f) != SW_OK,
                                       sw_mirror_options_of(f->options)};
    SW_TRY(sw_mirror_open(context, &request, f->mirror));
    SW_TRY(sw_agree(context, request.is_wanted ? open_copy(f, name.text) : SW_OK));
    return share_checksums(context, f);
}

/* ---- Every rank's part ---- */

static sw_status prepare(fetch *f)
{
    if (!f->options->model)
        return sw_fail(SW_ERR_ARGUMENT,
                       "'%s' is text, so sw_dataset_options.model must name a folder with a tokenizer",
                       f->run->files[0]);
    SW_TRY(sw_cache_folders_list(&f->folders, f->options->cache));
    for (size_t i = 0; i < f->folders.n; i++)
        if (sw_cache_folder_is_trusted(&f->folders, i))
            sw_remove_abandoned_drafts(f->folders.at[i].text);
    return SW_OK;
}

static sw_status fetch_entry(sw_context *context, fetch *f)
{
    SW_TRY(sw_ranks_agree(context, prepare(f)));
    SW_TRY(sw_entry_compare_sources(context, &f->corpus, f->run));
    SW_TRY(sw_ranks_agree(context, sw_ranks_own(context) == 0 ? find_or_make(f) : SW_OK));
    return sw_ranks_count(context) > 1 ? share_entry(context, f) : SW_OK;
}

sw_status sw_cache_fetch(sw_context *context, const sw_dataset_options *options, const sw_input_run *run,
                         sw_entry *entry, sw_mirror *mirror)
{
    *entry = (sw_entry){0};
    const sw_corpus corpus = {
        .model = {options->model, options->chat_template, options->today ? options->today : time(NULL)},
        .vocabulary = options->vocabulary,
        .meter = {options->progress, .user = options->user},
    };
    fetch f = {options, run, corpus, .entry = entry, .mirror = mirror};
    sw_status status = fetch_entry(context, &f);
    sw_corpus_close(&f.corpus);
    if (status != SW_OK) {
        sw_file_close(&entry->file);
        sw_mirror_close(mirror);
    }
    return status;
}

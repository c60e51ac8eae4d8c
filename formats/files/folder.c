#include "formats/files/folder.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

sw_status sw_file_list_append(sw_file_list *list, const char *path)
{
    char *copy = strdup(path);
    if (copy && SW_PUSH(*list, copy))
        return SW_OK;
    free(copy);
    return sw_fail_memory("a list of files");
}

void sw_file_list_free(sw_file_list *files)
{
    SW_EACH (path, *files)
        free(*path);
    free(files->at);
    *files = (sw_file_list){0};
}

static bool matches_any(const char *name, const char *const *patterns, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* ---- Walking ---- */

/* These describe a dataset, or are left by the programs that wrote or showed it. */
static int may_be_data(const struct dirent *entry)
{
    static const char *const others[] = {".*",
                                         "*~",
                                         "~$*",
                                         "readme",
                                         "readme.*",
                                         "readme[-_]*.md",
                                         "licen[cs]e",
                                         "licen[cs]e.md",
                                         "licen[cs]e.txt",
                                         "citation.cff",
                                         "dataset_info.json",
                                         "dataset_infos.json",
                                         "dataset_dict.json",
                                         "dataset-metadata.json",
                                         "metadata.json",
                                         "state.json",
                                         "config.json",
                                         "_success",
                                         "_metadata",
                                         "_common_metadata",
                                         "__macosx",
                                         "__pycache__",
                                         "thumbs.db",
                                         "desktop.ini"};
    return !matches_any(entry->d_name, others, SW_COUNT(others));
}

/* alphasort() follows the locale, which ranks need not share. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

typedef struct walk {
    sw_file_list pending; /* a stack of paths, the next one on top */
    void *folders;        /* a tsearch() tree of the real paths of those entered so far */
} walk;

static int compare_paths(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Links are followed, since the Hub's cache consists of them. */
static sw_status enter_once(walk *w, const char *folder)
{
    char *real = realpath(folder, NULL);
    if (!real)
        return sw_fail_errno("read the folder", folder);
    char **kept = tsearch(real, &w->folders, compare_paths);
    if (kept && *kept == real)
        return SW_OK;
    sw_status status =
        kept
            ? sw_fail(SW_ERR_IO, "'%s' leads to the folder '%s' a second time; remove the link", folder, real)
            : sw_fail_memory("a list of folders");
    free(real);
    return status;
}

static sw_status push_entries(walk *w, const char *folder)
{
    SW_TRY(enter_once(w, folder));
    struct dirent **entries;
    int n = scandir(folder, &entries, may_be_data, compare_names);
    if (n < 0)
        return sw_fail_errno("read the folder", folder);
    sw_status status = SW_OK;
    while (n-- > 0) {
        sw_path path;
        if (status == SW_OK)
            status = sw_path_join(&path, folder, entries[n]->d_name);
        if (status == SW_OK)
            status = sw_file_list_append(&w->pending, path.text);
        free(entries[n]);
    }
    free(entries);
    return status;
}

static bool is_folder(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static sw_status append_folder(const char *folder, sw_file_list *files)
{
    walk w = {0};
    sw_status status = push_entries(&w, folder);
    while (status == SW_OK && w.pending.n > 0) {
        char *path = w.pending.at[--w.pending.n];
        status = is_folder(path) ? push_entries(&w, path) : sw_file_list_append(files, path);
        free(path);
    }
    sw_file_list_free(&w.pending);
    tdestroy(w.folders, free);
    return status;
}

/* ---- What belongs together ---- */

typedef enum split { UNNAMED, TRAIN, VALIDATION, TEST, N_SPLITS } split;

/* The first word of the path that names a split decides. The words are those of the `datasets` library. */
static split split_of(const char *path)
{
    static const struct {
        const char *word;
        split split;
    } words[] = {{"train", TRAIN},      {"training", TRAIN}, {"validation", VALIDATION},
                 {"valid", VALIDATION}, {"val", VALIDATION}, {"dev", VALIDATION},
                 {"test", TEST},        {"testing", TEST},   {"eval", TEST},
                 {"evaluation", TEST}};
    while (*path) {
        size_t n = strcspn(path, "/-._ 0123456789");
        for (size_t i = 0; i < SW_COUNT(words); i++)
            if (strlen(words[i].word) == n && strncasecmp(path, words[i].word, n) == 0)
                return words[i].split;
        path += n > 0 ? n : 1;
    }
    return UNNAMED;
}

/* A document's title or a source file's path may hold "test" by chance, so a plain text counts as held
 * out only beside a training split. */
static sw_status refuse_several_splits(const char *folder, char *const *files, size_t n)
{
    const char *records[N_SPLITS] = {0}, *any[N_SPLITS] = {0};
    for (size_t i = n; i-- > 0;) {
        const char *name = files[i] + strlen(folder);
        name += *name == '/';
        any[split_of(name)] = name;
        if (sw_data_kind_by_name(name) != SW_DATA_TEXT)
            records[split_of(name)] = name;
    }
    const char *learnt = any[TRAIN], *held_out = any[TEST] ? any[TEST] : any[VALIDATION];
    if (!learnt) {
        held_out = records[TEST] ? records[TEST] : records[VALIDATION];
        learnt = records[TEST] && records[VALIDATION] ? records[VALIDATION] : records[UNNAMED];
    }
    if (learnt && held_out)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the folder '%s' holds several splits, such as '%s' and '%s'; give the files or the "
                       "folder of the split that you mean",
                       folder, learnt, held_out);
    return SW_OK;
}

/* What lies beside records, such as a script or notes, is seldom meant to be learnt as prose. */
static sw_status refuse_strays(const char *folder, char *const *files, size_t n)
{
    static const char *const texts[] = {"*.txt", "*.txt.gz", "*.txt.zst", "*.txt.zstd"};
    const char *records = NULL, *stray = NULL;
    for (size_t i = n; i-- > 0;) {
        sw_data_kind kind = sw_data_kind_by_name(files[i]);
        if (kind > SW_DATA_TEXT)
            records = files[i];
        else if (kind == SW_DATA_TEXT && !matches_any(files[i], texts, SW_COUNT(texts)))
            stray = files[i];
    }
    if (records && stray)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the folder '%s' holds records, such as '%s', but also '%s', whose name does not say "
                       "that it is data; give the files that you mean, or that one's format with --format",
                       folder, records, stray);
    return SW_OK;
}

sw_status sw_list_data_files(const char *const *paths, size_t n_paths, const sw_read_options *options,
                             sw_file_list *files)
{
    for (size_t i = 0; i < n_paths; i++) {
        if (!is_folder(paths[i])) {
            SW_TRY(sw_file_list_append(files, paths[i]));
            continue;
        }
        size_t first = files->n;
        SW_TRY(append_folder(paths[i], files));
        if (files->n == first)
            return sw_fail(SW_ERR_IO, "the folder '%s' holds no data files", paths[i]);
        SW_TRY(refuse_several_splits(paths[i], files->at + first, files->n - first));
        if (!options || !options->format)
            SW_TRY(refuse_strays(paths[i], files->at + first, files->n - first));
    }
    return SW_OK;
}

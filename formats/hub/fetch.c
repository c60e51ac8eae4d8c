/* One process's download of a model: which files, under which lock, and in which order. */
#include "formats/hub/hub.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARTIAL_SUFFIX ".shardweave.incomplete"

typedef struct fetch {
    sw_hub_repo *repo;
    const sw_hub_wish *wish;
    sw_meter *meter;
    sw_hub_client *client;
    sw_hub_files files;
} fetch;

/* ---- Blobs ---- */

static bool is_missing(const fetch *f, const sw_hub_file *file)
{
    sw_path blob;
    struct stat facts;
    return file->exists && !file->is_cached &&
           !(sw_hub_blob(f->repo, file, "", &blob) == SW_OK && stat(blob.text, &facts) == 0 &&
             facts.st_size == file->bytes);
}

static sw_status download(fetch *f, const sw_hub_file *file)
{
    if (!is_missing(f, file))
        return SW_OK;
    sw_path blobs, blob, partial;
    SW_TRY(sw_path_join(&blobs, f->repo->folder.text, "blobs"));
    SW_TRY(sw_make_folder(blobs.text));
    SW_TRY(sw_hub_blob(f->repo, file, "", &blob));
    SW_TRY(sw_hub_blob(f->repo, file, PARTIAL_SUFFIX, &partial));
    sw_status status = sw_hub_download(f->client, f->repo, file, partial.text);
    if (status == SW_OK)
        status = sw_hub_verify(file, partial.text);
    if (status == SW_ERR_FORMAT) /* wrong bytes are no start for the next try */
        unlink(partial.text);
    SW_TRY(status);
    if (rename(partial.text, blob.text) != 0)
        return sw_fail_errno("write", blob.text);
    return SW_OK;
}

static sw_status download_all(fetch *f)
{
    int64_t total_bytes = f->meter->done_bytes;
    SW_EACH (file, f->files)
        if (is_missing(f, file) && !sw_checked_add(total_bytes, file->bytes, &total_bytes))
            return sw_fail(SW_ERR_FORMAT, "the Hub announces an impossible size for %s", file->name);
    f->meter->total_bytes = total_bytes;
    SW_EACH (file, f->files)
        SW_TRY(download(f, file));
    return SW_OK;
}

/* An interrupted download is kept for the next try. Once the whole model is here, what is left is of files
 * that the Hub has since replaced, and under the lock nobody is writing it. */
static void remove_partial_blobs(const fetch *f)
{
    sw_path blobs;
    DIR *listing = sw_path_join(&blobs, f->repo->folder.text, "blobs") == SW_OK ? opendir(blobs.text) : NULL;
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch("*" PARTIAL_SUFFIX, entry->d_name, 0) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

/* ---- The list of files ---- */

/* A 404 that may be a proxy's mishap is asked about twice. */
static sw_status look_up(fetch *f, sw_hub_file *file)
{
    if (sw_hub_recall(f->repo, file))
        return SW_OK;
    SW_TRY(sw_hub_ask(f->client, f->repo, file));
    return file->is_in_doubt ? sw_hub_ask(f->client, f->repo, file) : SW_OK;
}

static sw_status list(fetch *f, const char *name, sw_hub_file *file)
{
    *file = (sw_hub_file){0};
    snprintf(file->name, sizeof file->name, "%s", name);
    SW_TRY(look_up(f, file));
    return SW_PUSH(f->files, *file) ? SW_OK : sw_fail_memory("a list of files");
}

static sw_status download_now(fetch *f, const sw_hub_file *file, sw_path *path)
{
    SW_TRY(download(f, file));
    return sw_hub_contents(f->repo, file, path);
}

static sw_status list_weights(fetch *f, bool may_lack)
{
    sw_hub_file file;
    SW_TRY(list(f, SW_WEIGHTS_FILE, &file));
    if (file.exists)
        return SW_OK;
    SW_TRY(list(f, SW_INDEX_FILE, &file));
    if (!file.exists)
        return may_lack
                   ? SW_OK
                   : sw_fail(SW_ERR_UNSUPPORTED,
                             "it has neither " SW_WEIGHTS_FILE " nor " SW_INDEX_FILE
                             "; save it in that form into a folder, as transformers' save_pretrained() does");
    sw_path index;
    size_t first = f->files.n;
    SW_TRY(download_now(f, &file, &index));
    SW_TRY(sw_hub_read_index(index.text, &f->files));
    for (size_t i = first; i < f->files.n; i++) {
        sw_hub_file *part = &f->files.at[i];
        SW_TRY(look_up(f, part));
        if (!part->exists)
            return sw_fail(SW_ERR_FORMAT, SW_INDEX_FILE " names %s, which the Hub does not have", part->name);
    }
    return SW_OK;
}

/* A model that would be refused is refused before the large files come. Its tokenizer is of use regardless.
 */
static sw_status list_config(fetch *f, const char *name, bool *exists)
{
    sw_hub_file file;
    sw_path path;
    SW_TRY(list(f, name, &file));
    *exists = file.exists;
    if (!file.exists || f->wish->options.need == SW_HUB_NO_WEIGHTS)
        return SW_OK;
    SW_TRY(download_now(f, &file, &path));
    return f->wish->check(path.text, name);
}

static sw_status list_adapter(fetch *f)
{
    sw_hub_file file;
    SW_TRY(list(f, SW_ADAPTER_FILE, &file));
    return file.exists
               ? SW_OK
               : sw_fail(SW_ERR_UNSUPPORTED, "it has an adapter, but no " SW_ADAPTER_FILE
                                             "; save that in this form, as PEFT's save_pretrained() does");
}

/* Unless the commit is given, the first answer fixes it, so all files are of one even if the branch moves
 * meanwhile. */
static sw_status list_all(fetch *f)
{
    sw_hub_need need = f->wish->options.need;
    sw_hub_file file;
    bool has_config, has_adapter;
    SW_TRY(list_config(f, SW_CONFIG_FILE, &has_config));
    SW_TRY(list_config(f, SW_ADAPTER_CONFIG_FILE, &has_adapter));
    if (!has_config && !has_adapter)
        return sw_fail(SW_ERR_IO, "the Hub has no model of that name with a " SW_CONFIG_FILE
                                  " or an " SW_ADAPTER_CONFIG_FILE);
    for (size_t i = 0; need != SW_HUB_CONFIG_ONLY && i < SW_COUNT(sw_companions); i++)
        SW_TRY(list(f, sw_companions[i], &file));
    if (has_adapter)
        SW_TRY(list_adapter(f));
    return has_config && need == SW_HUB_EVERYTHING ? list_weights(f, has_adapter) : SW_OK;
}

/* ---- The lock ---- */

/* It ends with the descriptor, and so with the process. Where the file system has no locks the download goes
 * ahead: two at once write the same bytes to the same places. */
static sw_status take_lock(const fetch *f, int *descriptor)
{
    sw_path folder = f->repo->lock;
    const char *path = f->repo->lock.text;
    if (sw_make_folder(dirname(folder.text)) != SW_OK)
        return sw_fail(SW_ERR_IO, "%s; HF_HOME chooses another place for the cache", sw_last_error());
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0)
        return sw_fail(SW_ERR_IO, "cannot write '%s': %s; HF_HOME chooses another place for the cache", path,
                       strerror(errno));
    while (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        sw_note_progress(); /* the holder's */
        sw_sleep_s(0.05);
    }
    return SW_OK;
}

/* A snapshot that has the essentials is completed at its own commit, which spares fetching new weights. */
static sw_status fetch_locked(fetch *f)
{
    sw_hub_holding holding = sw_hub_look(f->repo, f->wish->options.need);
    if (holding == SW_HUB_COMPLETE)
        return SW_OK;
    if (holding == SW_HUB_LACKING)
        *f->repo->commit = '\0';
    SW_TRY(sw_hub_client_create(f->repo->settings, &f->wish->options, f->meter, &f->client));
    SW_TRY(list_all(f));
    SW_TRY(download_all(f));
    return sw_hub_publish(f->repo, &f->files);
}

sw_status sw_hub_fetch(sw_hub_repo *repo, const sw_hub_wish *wish, sw_meter *meter)
{
    fetch f = {.repo = repo, .wish = wish, .meter = meter};
    int lock = -1;
    sw_status status = take_lock(&f, &lock);
    if (status == SW_OK)
        status = fetch_locked(&f);
    if (status == SW_OK && wish->options.need == SW_HUB_EVERYTHING)
        remove_partial_blobs(&f);
    sw_hub_client_destroy(f.client);
    free(f.files.at);
    if (lock >= 0)
        close(lock);
    return status;
}

/* One model's folder in the Hugging Face cache. Readers take no lock, so files appear by renames. */
#include "formats/hub/hub.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/json.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_WEIGHT_FILES = 4096 };

/* ---- Names and paths ---- */

/* Of the word at the start of the text; 0 if there is none. */
static size_t word_length(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    return *text == '.' || *text == '-' || length >= SW_HUB_WORD_BYTES ? 0 : length;
}

bool sw_hub_is_plain_word(const char *text)
{
    return word_length(text) > 0 && !text[word_length(text)];
}

bool sw_hub_is_name(const char *text)
{
    size_t owner = word_length(text);
    const char *name = owner > 0 && text[owner] == '/' ? text + owner + 1 : text;
    return sw_hub_is_plain_word(name) && strlen(text) < SW_HUB_WORD_BYTES && !strstr(text, "--") &&
           !strstr(text, "..");
}

sw_status sw_hub_repo_init(sw_hub_repo *repo, const sw_hub_settings *settings, const char *name)
{
    *repo = (sw_hub_repo){.settings = settings, .name = name};
    const char *slash = strchr(name, '/');
    char folder[2 * SW_HUB_WORD_BYTES] = "models--", lock[3 * SW_HUB_WORD_BYTES];
    if (slash)
        sw_append(folder, sizeof folder, "%.*s--", (int)(slash - name), name);
    sw_append(folder, sizeof folder, "%s", slash ? slash + 1 : name);
    snprintf(lock, sizeof lock, ".locks/%s/shardweave.lock", folder);
    SW_TRY(sw_path_join(&repo->lock, settings->cache.text, lock));
    return sw_path_join(&repo->folder, settings->cache.text, folder);
}

/* `kind` is "snapshots" or ".no_exist"; `name` may be empty. */
static sw_status path_at_commit(const sw_hub_repo *repo, const char *kind, const char *name, sw_path *path)
{
    char tail[3 * SW_HUB_WORD_BYTES];
    snprintf(tail, sizeof tail, "%s/%s%s%s", kind, repo->commit, *name ? "/" : "", name);
    return sw_path_join(path, repo->folder.text, tail);
}

sw_status sw_hub_snapshot(const sw_hub_repo *repo, sw_path *folder)
{
    return path_at_commit(repo, "snapshots", "", folder);
}

sw_status sw_hub_blob(const sw_hub_repo *repo, const sw_hub_file *file, const char *suffix, sw_path *path)
{
    char tail[2 * SW_HUB_WORD_BYTES];
    snprintf(tail, sizeof tail, "blobs/%s%s", file->etag, suffix);
    return sw_path_join(path, repo->folder.text, tail);
}

sw_status sw_hub_contents(const sw_hub_repo *repo, const sw_hub_file *file, sw_path *path)
{
    return file->is_cached ? path_at_commit(repo, "snapshots", file->name, path)
                           : sw_hub_blob(repo, file, "", path);
}

/* ---- Indexes ---- */

static sw_status add_weight_file(const json_t *value, size_t first, sw_hub_files *files)
{
    const char *name = json_string_value(value);
    if (!name || !sw_hub_is_plain_word(name) || fnmatch("*.safetensors", name, 0) != 0)
        return sw_fail(SW_ERR_FORMAT,
                       SW_INDEX_FILE " names %s, which is not the plain name of a .safetensors file",
                       sw_json_quote(value).text);
    for (size_t i = files->n; i-- > first;)
        if (strcmp(files->at[i].name, name) == 0)
            return SW_OK;
    if (files->n - first == MOST_WEIGHT_FILES)
        return sw_fail(SW_ERR_FORMAT, SW_INDEX_FILE " names more than %d files", MOST_WEIGHT_FILES);
    sw_hub_file file = {0};
    snprintf(file.name, sizeof file.name, "%s", name);
    return SW_PUSH(*files, file) ? SW_OK : sw_fail_memory("a list of files");
}

sw_status sw_hub_read_index(const char *path, sw_hub_files *files)
{
    json_t *index;
    SW_TRY(sw_json_load(path, &index));
    json_t *map = json_object_get(index, "weight_map");
    size_t first = files->n;
    sw_status status =
        json_object_size(map) ? SW_OK : sw_fail(SW_ERR_FORMAT, SW_INDEX_FILE " has no weight_map");
    for (void *at = json_object_iter(map); at && status == SW_OK; at = json_object_iter_next(map, at))
        status = add_weight_file(json_object_iter_value(at), first, files);
    json_decref(index);
    return status;
}

/* ---- Looking ---- */

/* A link whose blob was removed does not count. */
static bool has(const sw_hub_repo *repo, const char *kind, const char *name)
{
    sw_path path;
    return path_at_commit(repo, kind, name, &path) == SW_OK && access(path.text, F_OK) == 0;
}

static bool is_settled(const sw_hub_repo *repo, const char *name)
{
    return has(repo, "snapshots", name) || has(repo, ".no_exist", name);
}

bool sw_hub_recall(const sw_hub_repo *repo, sw_hub_file *file)
{
    file->exists = file->is_cached = *repo->commit && has(repo, "snapshots", file->name);
    return *repo->commit && is_settled(repo, file->name);
}

static bool has_weights(const sw_hub_repo *repo)
{
    if (has(repo, "snapshots", SW_WEIGHTS_FILE))
        return true;
    sw_path index;
    sw_hub_files files = {0};
    bool whole = path_at_commit(repo, "snapshots", SW_INDEX_FILE, &index) == SW_OK &&
                 sw_hub_read_index(index.text, &files) == SW_OK;
    SW_EACH (file, files)
        whole = whole && has(repo, "snapshots", file->name);
    free(files.at);
    return whole;
}

static bool read_commit(sw_hub_repo *repo)
{
    sw_path path;
    FILE *file = sw_path_join(&path, repo->folder.text, "refs/main") == SW_OK ? fopen(path.text, "re") : NULL;
    repo->commit[file ? fread(repo->commit, 1, sizeof repo->commit - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    repo->commit[word_length(repo->commit)] = '\0';
    return *repo->commit;
}

/* An adapter's repository need not have a config or weights. */
static bool has_essentials(const sw_hub_repo *repo, sw_hub_need need)
{
    bool has_model =
        has(repo, "snapshots", SW_CONFIG_FILE) && (need != SW_HUB_EVERYTHING || has_weights(repo));
    if (!has(repo, "snapshots", SW_ADAPTER_CONFIG_FILE))
        return has_model;
    bool has_base_elsewhere = !has(repo, "snapshots", SW_INDEX_FILE);
    return (has_model || has_base_elsewhere) && has(repo, "snapshots", SW_ADAPTER_FILE);
}

sw_hub_holding sw_hub_look(sw_hub_repo *repo, sw_hub_need need)
{
    if (!read_commit(repo) || !has_essentials(repo, need))
        return SW_HUB_LACKING;
    bool is_whole = is_settled(repo, SW_CONFIG_FILE) && is_settled(repo, SW_ADAPTER_CONFIG_FILE);
    for (size_t i = 0; need != SW_HUB_CONFIG_ONLY && i < SW_COUNT(sw_companions); i++)
        is_whole = is_whole && is_settled(repo, sw_companions[i]);
    if (need == SW_HUB_EVERYTHING && has(repo, "snapshots", SW_CONFIG_FILE) && !has_weights(repo))
        is_whole = is_whole && is_settled(repo, SW_WEIGHTS_FILE) && is_settled(repo, SW_INDEX_FILE);
    return is_whole ? SW_HUB_COMPLETE : SW_HUB_USABLE;
}

/* ---- Checksums ---- */

static sw_status hash_contents(const struct nettle_hash *hash, const sw_file *file, char *hex)
{
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    char buffer[64 * SW_KIB];
    hash->init(&state);
    if (hash == &nettle_sha1) { /* git's header, with its zero */
        int length = snprintf(buffer, sizeof buffer, "blob %" PRId64, file->bytes);
        hash->update(&state, (size_t)length + 1, (const uint8_t *)buffer);
    }
    for (int64_t done = 0; done < file->bytes; done += (int64_t)sizeof buffer) {
        int64_t bytes = sw_min(file->bytes - done, sizeof buffer);
        SW_TRY(sw_file_read(file, done, bytes, buffer));
        hash->update(&state, (size_t)bytes, (const uint8_t *)buffer);
    }
    uint8_t digest[SHA256_DIGEST_SIZE];
    hash->digest(&state, hash->digest_size, digest);
    base16_encode_update(hex, hash->digest_size, digest);
    return SW_OK;
}

sw_status sw_hub_verify(const sw_hub_file *file, const char *path)
{
    size_t n_digits = strspn(file->etag, "0123456789abcdef");
    const struct nettle_hash *hash = n_digits == 2 * SHA1_DIGEST_SIZE ? &nettle_sha1 : &nettle_sha256;
    if (n_digits != 2 * hash->digest_size || file->etag[n_digits]) /* a mirror's own kind of tag */
        return SW_OK;
    char hex[2 * SHA256_DIGEST_SIZE + 1] = "";
    sw_file contents;
    SW_TRY(sw_file_open(&contents, path));
    sw_status status = hash_contents(hash, &contents, hex);
    sw_file_close(&contents);
    if (status == SW_OK && strcmp(hex, file->etag) != 0)
        return sw_fail(SW_ERR_FORMAT, "%s came with the checksum %s, but should have %s; try again",
                       file->name, hex, file->etag);
    return status;
}

/* ---- Publishing ---- */

static sw_status write_file(const char *folder, const char *name, const char *text)
{
    SW_TRY(sw_make_folder(folder));
    sw_remove_abandoned_drafts(folder);
    return sw_file_put(folder, name, text, strlen(text));
}

static sw_status publish_file(const sw_hub_repo *repo, const sw_hub_file *file)
{
    sw_path folder, link, blob;
    SW_TRY(path_at_commit(repo, file->exists ? "snapshots" : ".no_exist", "", &folder));
    if (!file->exists)
        return file->is_in_doubt || is_settled(repo, file->name) ? SW_OK
                                                                 : write_file(folder.text, file->name, "");
    if (has(repo, "snapshots", file->name))
        return SW_OK;

    SW_TRY(sw_make_folder(folder.text));
    SW_TRY(sw_path_join(&link, folder.text, file->name));
    SW_TRY(sw_path_join(&blob, "../../blobs", file->etag));
    unlink(link.text); /* one that leads nowhere */
    if (symlink(blob.text, link.text) == 0 || errno == EEXIST)
        return SW_OK;
    SW_TRY(sw_hub_blob(repo, file, "", &blob)); /* some file systems have no links */
    sw_remove_abandoned_drafts(folder.text);
    return sw_file_copy(blob.text, folder.text, file->name);
}

sw_status sw_hub_publish(const sw_hub_repo *repo, const sw_hub_files *files)
{
    for (size_t i = files->n; i-- > 0;)
        SW_TRY(publish_file(repo, &files->at[i]));
    sw_path refs;
    SW_TRY(sw_path_join(&refs, repo->folder.text, "refs"));
    return write_file(refs.text, "main", repo->commit);
}

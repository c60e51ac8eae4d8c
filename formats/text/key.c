#include "formats/text/key.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/mirror/mirror.h"
#include "formats/model/model_folder.h"
#include "formats/ranks.h"

#include <stdio.h>
#include <stdlib.h>

/* Goes up whenever the same files would give another entry. */
enum { ENTRY_VERSION = 6 };

enum { BLOCK_BYTES = 1 << 20, COMPARED_MIB = 64 };

static sw_status digest_file(const char *path, int64_t most_blocks, uint64_t *digest)
{
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    *digest = sw_random(*digest, (uint64_t)file.bytes);
    int64_t stride = sw_ceil_div(sw_ceil_div(file.bytes, BLOCK_BYTES), most_blocks);
    char *block = malloc(BLOCK_BYTES);
    sw_status status = block ? SW_OK : sw_fail_memory("a block of text");
    for (int64_t done = 0; done < file.bytes && status == SW_OK; done += stride * BLOCK_BYTES) {
        int64_t bytes = sw_min(BLOCK_BYTES, file.bytes - done);
        status = sw_file_read(&file, done, bytes, block);
        if (status == SW_OK)
            *digest = sw_digest(*digest, block, (size_t)bytes);
    }
    free(block);
    sw_file_close(&file);
    return status;
}

static uint64_t digest_text(uint64_t digest, sw_string_view text)
{
    digest = sw_random(digest, text.n);
    return text.n > 0 ? sw_digest(digest, text.at, text.n) : digest;
}

/* Little of the configs bears on the ids, so models that share a tokenizer can share an entry. */
static sw_status digest_configs(const char *folder, uint64_t *digest)
{
    sw_path path;
    json_t *config = NULL;
    SW_TRY(sw_folder_file(&path, folder, "config.json"));
    if (sw_path_exists(path.text))
        SW_TRY(sw_json_load(path.text, &config));
    *digest = digest_text(*digest, sw_json_text(json_object_get(config, "model_type")));
    *digest = digest_text(*digest, sw_json_text(json_object_get(config, "tokenizer_class")));
    json_decref(config);

    sw_special_ids special;
    sw_status status = sw_special_ids_read(folder, &special);
    *digest = sw_random(*digest, (uint64_t)special.separator);
    SW_EACH (id, special.ends)
        *digest = sw_random(*digest, (uint64_t)*id);
    free(special.ends.at);
    return status;
}

static sw_status digest_tokenizer(const char *folder, int64_t most_blocks, uint64_t *digest)
{
    for (size_t i = 0; i < SW_COUNT(sw_tokenizer_files); i++) {
        sw_path path;
        SW_TRY(sw_folder_file(&path, folder, sw_tokenizer_files[i]));
        *digest = sw_random(*digest, i);
        if (sw_path_exists(path.text))
            SW_TRY(digest_file(path.text, most_blocks, digest));
    }
    return digest_configs(folder, digest);
}

sw_status sw_entry_keys_make(const sw_corpus *corpus, const sw_input_run *run, sw_entry_keys *keys)
{
    uint64_t digest = sw_fields_digest(run->fields, sw_random_named(ENTRY_VERSION, sw_version()));
    for (size_t i = 0; i < run->n; i++) {
        digest = sw_random(digest, run->kinds[i]);
        SW_TRY(digest_file(run->files[i], INT64_MAX, &digest));
    }
    SW_TRY(digest_tokenizer(corpus->model.folder, INT64_MAX, &digest));
    sw_chat_facts template;
    SW_TRY(sw_chat_look(&corpus->model, &template));
    keys->undated = sw_random(sw_random(digest, (uint64_t)corpus->vocabulary), template.digest);
    keys->dated = template.date_digest ? sw_random(keys->undated, template.date_digest) : keys->undated;
    return SW_OK;
}

/* ---- Comparing the ranks ---- */

static bool finds_in_model(const char *folder, const char *name)
{
    sw_path path;
    return sw_folder_file(&path, folder, name) == SW_OK && sw_mirror_finds(path.text);
}

/* A bit for each file of the tokenizer and the template that this rank has. */
static uint64_t list_model_files(const sw_chat_origin *model)
{
    static const char *const others[] = {SW_CONFIG_FILE, SW_ADAPTER_CONFIG_FILE, SW_TOOL_TEMPLATE_FILE};
    uint64_t bits = model->template_file && sw_mirror_finds(model->template_file);
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++)
        bits = bits << 1 | finds_in_model(model->folder, sw_companions[i]);
    for (size_t i = 0; i < SW_COUNT(others); i++)
        bits = bits << 1 | finds_in_model(model->folder, others[i]);
    return bits << 1 | sw_mirror_finds(model->folder);
}

/* Sets a digest for each text file, one for the fields and one for the model. Those of what this rank lacks
 * stay 0. */
static sw_status take_samples(const sw_corpus *corpus, const sw_input_run *run, bool has_model,
                              uint64_t *samples)
{
    for (size_t i = 0; i < run->n; i++) {
        if (!sw_mirror_finds(run->files[i]))
            continue;
        samples[i] = run->kinds[i];
        SW_TRY(digest_file(run->files[i], sw_ceil_div(COMPARED_MIB, (int64_t)run->n), &samples[i]));
    }
    samples[run->n] = sw_fields_digest(run->fields, sw_random_named(ENTRY_VERSION, sw_version()));
    if (!has_model)
        return SW_OK;
    sw_chat_facts template;
    SW_TRY(digest_tokenizer(corpus->model.folder, COMPARED_MIB, &samples[run->n + 1]));
    SW_TRY(sw_chat_look(&corpus->model, &template));
    samples[run->n + 1] = sw_random(samples[run->n + 1], template.digest);
    return SW_OK;
}

/* Collective. Both arrays are zeroed, and have room for `n` samples. */
static sw_status compare_samples(sw_context *context, const sw_corpus *corpus, const sw_input_run *run,
                                 uint64_t *own, uint64_t *rank_0s, size_t n)
{
    uint64_t files = list_model_files(&corpus->model), needed = files;
    SW_TRY(sw_broadcast(context, &needed, sizeof needed));
    SW_TRY(sw_agree(context, take_samples(corpus, run, (files & needed) == needed, own)));
    memcpy(rank_0s, own, n * sizeof *own);
    SW_TRY(sw_broadcast(context, rank_0s, n * sizeof *rank_0s));
    bool differs = false;
    for (size_t i = 0; i < n; i++)
        differs |= own[i] && own[i] != rank_0s[i];
    char what[SW_MESSAGE_BYTES];
    snprintf(what, sizeof what, "its data from '%s' on, its tokenizer or its chat template", run->files[0]);
    return sw_ranks_compare(context, differs, what);
}

sw_status sw_entry_compare_sources(sw_context *context, const sw_corpus *corpus, const sw_input_run *run)
{
    if (sw_ranks_count(context) == 1)
        return SW_OK;
    size_t n = run->n + 2;
    uint64_t *samples = calloc(2 * n, sizeof *samples);
    sw_status status = sw_agree(context, samples ? SW_OK : sw_fail_memory("a list of files"));
    if (status == SW_OK && samples)
        status = compare_samples(context, corpus, run, samples, samples + n, n);
    free(samples);
    return status;
}

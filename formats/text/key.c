#include "formats/text/key.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/model_folder.h"
#include "formats/ranks.h"

#include <stdlib.h>

/* Goes up whenever the same files would give another entry. */
enum { ENTRY_VERSION = 6 };

enum { BLOCK_BYTES = 1 << 20 };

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

static uint64_t digest_text(uint64_t digest, sw_span text)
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

sw_status sw_entry_keys_make(const sw_corpus *corpus, const sw_input_run *run, int64_t most_mib,
                             sw_entry_keys *keys)
{
    uint64_t digest = sw_fields_digest(run->fields, sw_random_named(ENTRY_VERSION, sw_version()));
    for (size_t i = 0; i < run->n; i++) {
        digest = sw_random(digest, run->kinds[i]);
        SW_TRY(digest_file(run->files[i], sw_ceil_div(most_mib, (int64_t)run->n), &digest));
    }
    SW_TRY(digest_tokenizer(corpus->model.folder, most_mib, &digest));
    sw_chat_facts template;
    SW_TRY(sw_chat_look(&corpus->model, &template));
    keys->undated = sw_random(sw_random(digest, (uint64_t)corpus->vocabulary), template.digest);
    keys->dated = template.date_digest ? sw_random(keys->undated, template.date_digest) : keys->undated;
    return SW_OK;
}

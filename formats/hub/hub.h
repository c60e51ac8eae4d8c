/* The parts of sw_hub_locate(). */
#ifndef SW_FORMATS_HUB_HUB_H
#define SW_FORMATS_HUB_HUB_H

#include <shardweave/hub.h>

#include "base/list.h"
#include "formats/file.h"
#include "formats/meter.h"
#include "formats/model/model_folder.h"

enum { SW_HUB_WORD_BYTES = 200, SW_HUB_URL_BYTES = 8192 };

/* ---- settings.c: what the environment says ---- */

typedef struct sw_hub_settings {
    sw_path cache, token_file;
    const char *token;        /* HF_TOKEN, or NULL */
    const char *certificates; /* a file of those to trust, or NULL */
    char endpoint[1024];      /* with no slash at its end */
    bool offline;
    bool withholds_token; /* HF_HUB_DISABLE_IMPLICIT_TOKEN */
    long stall_s;         /* a transfer that stands still for this long fails */
} sw_hub_settings;

/* Collective. A rank whose environment does not say where the cache is takes rank 0's word for it. */
sw_status sw_hub_settings_read(sw_context *context, sw_hub_settings *settings);

/* The token in force, without the white space around it; empty if there is none. */
sw_status sw_hub_settings_token(const sw_hub_settings *settings, char *token, size_t capacity);

/* ---- cache.c: one model's folder in the cache ----
 *   models--OWNER--NAME/refs/main                 the commit
 *                       blobs/ETAG                the contents
 *                       snapshots/COMMIT/FILE     links to blobs
 *                       .no_exist/COMMIT/FILE     empty: the Hub has no such file */

typedef struct sw_hub_file {
    char name[SW_HUB_WORD_BYTES];
    bool exists;
    bool is_in_doubt; /* a 404 came for it, but without the Hub's word that the commit has no such file */
    bool is_cached;   /* the snapshot has it, so the Hub was not asked and the next two are unknown */
    char etag[SW_HUB_WORD_BYTES]; /* SHA-256 of a large file, or git's SHA-1 of a small one */
    int64_t bytes;
} sw_hub_file;

typedef struct sw_hub_repo {
    const sw_hub_settings *settings;
    const char *name;
    sw_path folder, lock;
    char commit[SW_HUB_WORD_BYTES]; /* empty while unknown */
} sw_hub_repo;

/* Whether the text is safe as one part of a path and of a URL. All that a server names must be. */
bool sw_hub_is_plain_word(const char *text);
bool sw_hub_is_name(const char *text);

sw_status sw_hub_repo_init(sw_hub_repo *repo, const sw_hub_settings *settings, const char *name);
sw_status sw_hub_snapshot(const sw_hub_repo *repo, sw_path *folder);
sw_status sw_hub_blob(const sw_hub_repo *repo, const sw_hub_file *file, const char *suffix, sw_path *path);

/* Where a file that has been fetched can be read, even before it is published. */
sw_status sw_hub_contents(const sw_hub_repo *repo, const sw_hub_file *file, sw_path *path);

/* Fills in a file from its name if the cache has it at the repo's commit, or knows that there is none. */
bool sw_hub_recall(const sw_hub_repo *repo, sw_hub_file *file);

typedef enum sw_hub_holding {
    SW_HUB_LACKING,
    SW_HUB_USABLE, /* it has a config and any weights needed, but the Hub may have more files for them */
    SW_HUB_COMPLETE,
} sw_hub_holding;

/* What the cache has of the main branch. It sets the commit. */
sw_hub_holding sw_hub_look(sw_hub_repo *repo, sw_hub_need need);

typedef SW_LIST(sw_hub_file) sw_hub_files;

/* Adds the files that an index names, once each and by name alone. */
sw_status sw_hub_read_index(const char *path, sw_hub_files *files);

/* Compares a download with the file's checksum, if its etag is one. */
sw_status sw_hub_verify(const sw_hub_file *file, const char *path);

/* Puts files whose blobs are there into the snapshot, the first one last, and makes that the main branch. */
sw_status sw_hub_publish(const sw_hub_repo *repo, const sw_hub_files *files);

/* ---- answer.c ---- */

/* The headers of an answer and of the redirects before it; empty where they lack them. */
typedef struct sw_hub_answer {
    long code;
    char commit[SW_HUB_WORD_BYTES], etag[SW_HUB_WORD_BYTES], size[SW_HUB_WORD_BYTES];
    char linked_etag[SW_HUB_WORD_BYTES], linked_size[SW_HUB_WORD_BYTES]; /* of the file behind a redirect */
    char error_code[SW_HUB_WORD_BYTES], rate_limit[SW_HUB_WORD_BYTES];
} sw_hub_answer;

void sw_hub_answer_add(sw_hub_answer *seen, const char *header, size_t bytes);

/* Fills in the file, and the repo's commit if that is unknown. */
sw_status sw_hub_answer_read(const sw_hub_answer *seen, sw_hub_repo *repo, sw_hub_file *file);

/* The seconds until the rate limit lifts, if the RateLimit header says that it is used up; otherwise 0. */
int64_t sw_hub_answer_wait_s(const sw_hub_answer *seen);

/* ---- http.c ---- */

typedef struct sw_hub_client sw_hub_client;

/* Destroy it even after a failure. */
sw_status sw_hub_client_create(const sw_hub_settings *settings, const sw_hub_options *options,
                               sw_meter *meter, sw_hub_client **client);
void sw_hub_client_destroy(sw_hub_client *client);

/* Fills in a file from its name, at the repo's commit. If that is unknown, the main branch sets it. */
sw_status sw_hub_ask(sw_hub_client *client, sw_hub_repo *repo, sw_hub_file *file);

/* Completes the file at `path`, which may hold its beginning. */
sw_status sw_hub_download(sw_hub_client *client, const sw_hub_repo *repo, const sw_hub_file *file,
                          const char *path);

/* ---- fetch.c ---- */

typedef struct sw_hub_wish {
    sw_hub_options options;

    /* Judges config.json or adapter_config.json, which lies at `path`, before any weights are fetched. */
    sw_status (*check)(const char *path, const char *name);
} sw_hub_wish;

/* Local. Brings the cache up to what is needed, unless another process has meanwhile. The meter gets its
 * total once the files are known. */
sw_status sw_hub_fetch(sw_hub_repo *repo, const sw_hub_wish *wish, sw_meter *meter);

/* ---- locate.c ---- */

/* Collective. Gives the folder in which this rank would have the model, which rank 0 alone fetches. On the
 * other ranks it may be incomplete, or not exist. An adapter's base model is left out. */
sw_status sw_hub_find(sw_context *context, const char *model, const sw_hub_wish *wish, sw_path *folder);

/* Local. Gives a model's snapshot if the cache has at least its config. */
bool sw_hub_find_cached(const char *name, sw_path *folder);

#endif

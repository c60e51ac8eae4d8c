#include "formats/mirror/contents.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/mirror/store.h"
#include "formats/ranks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20 };

sw_status sw_contents_read(const sw_file *file, sw_contents *found)
{
    sw_shared_digest digest = {0};
    char *block = malloc(BLOCK_BYTES);
    sw_status status = block ? SW_OK : sw_fail_memory("comparing files");
    for (int64_t at = 0; at < file->bytes && status == SW_OK; at += BLOCK_BYTES) {
        int64_t bytes = sw_min(BLOCK_BYTES, file->bytes - at);
        status = sw_file_read(file, at, bytes, block);
        if (status == SW_OK)
            sw_digest_add_to_rest(&digest, at, block, (size_t)bytes);
    }
    free(block);
    *found = (sw_contents){file->bytes, digest.rest};
    return status;
}

/* ---- Remembering ---- */

/* The digests are kept in a table of a fixed size, where a new one displaces an older one. Processes use it
 * without a lock, since `check` gives away a slot that is half written. Any failure only means that the file
 * is read. */
enum { N_SLOTS = 1 << 16, N_SAMPLES = 16, SAMPLE_BYTES = 4096 };

typedef struct slot {
    uint64_t digest, check;
} slot;

/* It is 0 for a file that is not worth remembering. The sample is for file systems whose dates are fixed, as
 * in a container's image, and the name for hosts that share a cache. */
static uint64_t identity_of(const sw_file *file)
{
    char host[HOST_NAME_MAX + 1] = "", sample[SAMPLE_BYTES];
    uint64_t stamp = file->bytes < BLOCK_BYTES ? 0 : sw_file_stamp(file);
    if (!stamp)
        return 0;
    gethostname(host, sizeof host - 1);
    uint64_t identity = sw_random_named(stamp, host);
    for (int i = 0; i < N_SAMPLES; i++) {
        if (sw_file_read(file, (file->bytes - SAMPLE_BYTES) / (N_SAMPLES - 1) * i, SAMPLE_BYTES, sample) !=
            SW_OK)
            return 0;
        identity = sw_digest(identity, sample, sizeof sample);
    }
    return identity;
}

/* Gives a descriptor that is at the slot of this identity, or -1. */
static int open_slot(uint64_t identity)
{
    sw_path store, table;
    if (!identity || sw_mirror_make_store(NULL, &store) != SW_OK ||
        sw_path_join(&table, store.text, "digests") != SW_OK)
        return -1;
    int descriptor = open(table.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor >= 0)
        lseek(descriptor, (off_t)(identity % N_SLOTS * sizeof(slot)), SEEK_SET);
    return descriptor;
}

static bool recall(uint64_t identity, uint64_t *digest)
{
    slot found = {0};
    int table = open_slot(identity);
    if (table < 0)
        return false;
    bool is_read = read(table, &found, sizeof found) == sizeof found;
    close(table);
    *digest = found.digest;
    return is_read && found.check == sw_random(identity, found.digest);
}

static bool remember(uint64_t identity, uint64_t digest)
{
    const slot known = {digest, sw_random(identity, digest)};
    int table = open_slot(identity);
    if (table < 0)
        return false;
    bool is_written = write(table, &known, sizeof known) == sizeof known;
    close(table);
    return is_written;
}

void sw_contents_remember(const sw_file *file, sw_contents contents)
{
    remember(identity_of(file), contents.digest);
}

/* Dates are coarse, so a file that was changed a moment ago may change again and keep its date. */
static bool has_settled(const sw_file *file)
{
    struct stat facts;
    return fstat(file->descriptor, &facts) == 0 && facts.st_ctime + 1 < time(NULL);
}

static sw_status recall_or_read(const sw_file *file, sw_contents *found)
{
    const uint64_t identity = has_settled(file) ? identity_of(file) : 0;
    found->bytes = file->bytes;
    if (recall(identity ? identity : identity_of(file), &found->digest))
        return SW_OK;
    SW_TRY(sw_contents_read(file, found));
    if (identity == identity_of(file))
        remember(identity, found->digest);
    return SW_OK;
}

sw_status sw_contents_of(const char *path, sw_contents *found)
{
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    sw_status status = recall_or_read(&file, found);
    sw_file_close(&file);
    return status;
}

/* ---- Comparing the ranks ---- */

/* Collective. `stamps` is zeroed and has a place for each rank, in which that rank's value is the largest. */
static sw_status find_readers(sw_context *context, const char *const *paths, size_t n_paths, int64_t *stamps,
                              bool *reads)
{
    const int rank = sw_context_rank(context), n_ranks = sw_context_n_ranks(context);
    uint64_t own = 0;
    for (size_t i = 0; i < n_paths; i++)
        own = sw_random(own, sw_path_stamp(paths[i]));
    stamps[rank] = (int64_t)(own >> 1);
    SW_TRY(sw_agree_max(context, stamps, (size_t)n_ranks));
    bool is_first = true, is_alike = true;
    for (int other = 0; other < n_ranks; other++) {
        is_first &= other >= rank || stamps[other] != stamps[rank];
        is_alike &= stamps[other] == stamps[rank];
    }
    *reads = is_first && !is_alike;
    return SW_OK;
}

static sw_status digest_all(const char *const *paths, size_t n_paths, uint64_t *digest)
{
    for (size_t i = 0; i < n_paths; i++) {
        sw_contents found;
        SW_TRY(sw_contents_of(paths[i], &found));
        *digest = sw_digest(*digest, &found, sizeof found);
    }
    return SW_OK;
}

sw_status sw_contents_compare(sw_context *context, const char *const *paths, size_t n_paths, const char *what)
{
    if (sw_ranks_count(context) == 1)
        return SW_OK;
    bool reads = false;
    int64_t *stamps = calloc((size_t)sw_context_n_ranks(context), sizeof *stamps);
    sw_status status = sw_agree(context, stamps ? SW_OK : sw_fail_memory("the list of ranks"));
    if (status == SW_OK && stamps)
        status = find_readers(context, paths, n_paths, stamps, &reads);
    free(stamps);
    SW_TRY(status);

    uint64_t own = 0;
    SW_TRY(sw_agree(context, reads ? digest_all(paths, n_paths, &own) : SW_OK));
    uint64_t rank_0s = own;
    SW_TRY(sw_broadcast(context, &rank_0s, sizeof rank_0s));
    if (reads && own != rank_0s)
        status = sw_fail(SW_ERR_MISMATCH,
                         "rank %d differs from rank 0 in %s; give every rank the same, or remove this rank's "
                         "files so that rank 0 sends them",
                         sw_context_rank(context), what);
    return sw_agree(context, status);
}

#include "formats/mirror/mirror.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/bytes.h"
#include "formats/meter.h"
#include "formats/mirror/contents.h"
#include "formats/outputs/location.h"
#include "formats/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20, MOST_ATTEMPTS = 2 };

typedef struct transfer {
    sw_context *context;
    const sw_mirror_request *request;
    sw_mirror *mirror;
    bool is_source, writes;
    char *block;
    sw_contents *originals; /* rank 0's files */
    int64_t *lacks;         /* for each file, 1 if this rank is to write it */
    int64_t *someone_lacks; /* likewise for any rank */
    int64_t first_lacking;
    sw_meter meter;
} transfer;

/* ---- Names ---- */

bool sw_mirror_finds(const char *path)
{
    return access(path, F_OK) == 0;
}

bool sw_mirror_lacks_any(const sw_file_list *paths)
{
    SW_EACH (path, *paths)
        if (!sw_mirror_finds(*path))
            return true;
    return false;
}

/* `joined` has the names with a zero after each. */
static sw_status share_joined(sw_context *context, sw_file_list *names, sw_bytes *joined)
{
    sw_status status = SW_OK;
    for (size_t i = 0; i < names->n && status == SW_OK; i++)
        status = sw_bytes_append(joined, (sw_string_view){names->at[i], strlen(names->at[i]) + 1});
    SW_TRY(sw_ranks_broadcast(context, &joined->n, sizeof joined->n));
    SW_TRY(sw_ranks_agree(context,
                          status == SW_OK ? SW_RESERVE(*joined, joined->n + 1, "a list of files") : status));
    SW_TRY(sw_ranks_broadcast(context, joined->at, joined->n));
    for (size_t at = 0; sw_ranks_own(context) > 0 && at < joined->n && status == SW_OK;
         at += strlen(joined->at + at) + 1)
        status = sw_file_list_append(names, joined->at + at);
    return sw_ranks_agree(context, status);
}

sw_status sw_mirror_share_names(sw_context *context, sw_file_list *names)
{
    sw_bytes joined = {0};
    sw_status status = share_joined(context, names, &joined);
    free(joined.at);
    return status;
}

/* ---- Contents ---- */

static sw_status measure_originals(transfer *t)
{
    for (size_t i = 0; i < t->request->n; i++)
        SW_TRY(sw_contents_of(t->request->paths[i], &t->originals[i]));
    return SW_OK;
}

static bool equals_original(const transfer *t, size_t index, sw_contents found)
{
    return found.bytes == t->originals[index].bytes && found.digest == t->originals[index].digest;
}

static bool holds_original(const transfer *t, size_t index, const char *path)
{
    sw_contents found = {0};
    return sw_contents_of(path, &found) == SW_OK && equals_original(t, index, found);
}

/* A link to one of this rank's own files would lead nowhere on another host that shares the cache, so such a
 * mirror is only for the ranks of this host that have the same files. */
static uint64_t key_of(const transfer *t)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    uint64_t key = sw_digest(0, t->originals, t->request->n * sizeof *t->originals);
    for (size_t i = 0; i < t->request->n; i++) {
        sw_path own;
        key = sw_random_named(key, t->request->names[i]);
        if (realpath(t->request->paths[i], own.text))
            key = sw_random_named(sw_random_named(key, host), own.text);
    }
    return key;
}

/* ---- Finding out what is missing ---- */

/* The rank that makes the `claim` file writes. That file is named like a draft, so that one left behind is
 * removed in time. */
static sw_status claim_mirror(transfer *t, uint64_t job, sw_path *claim)
{
    char name[48];
    snprintf(name, sizeof name, ".claim.%" PRIu64 "-0.tmp", job);
    SW_TRY(sw_mirror_hold(t->mirror, t->request->options.cache, key_of(t)));
    SW_TRY(sw_path_join(claim, t->mirror->folder.text, name));
    int descriptor = open(claim->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return errno == EEXIST ? SW_OK : sw_fail_errno("write to", t->mirror->folder.text);
    close(descriptor);
    t->writes = true;
    return SW_OK;
}

/* Collective. */
static sw_status choose_writers(transfer *t)
{
    uint64_t job = sw_random((uint64_t)getpid(), (uint64_t)(sw_now_s() * 1e9));
    SW_TRY(sw_broadcast(t->context, &job, sizeof job));
    sw_path claim = {""};
    sw_status status = sw_agree(t->context, t->request->is_wanted ? claim_mirror(t, job, &claim) : SW_OK);
    if (t->writes)
        unlink(claim.text);
    return status;
}

typedef struct place {
    sw_path path, folder;
    const char *name;
} place;

static sw_status find_place(const transfer *t, size_t index, place *p)
{
    SW_TRY(sw_path_join(&p->path, t->mirror->folder.text, t->request->names[index]));
    SW_TRY(sw_path_split(p->path.text, &p->folder, &p->name));
    return sw_make_folder(p->folder.text);
}

/* Files are sent in their order, so only the first that is missing can have been begun. */
static sw_status open_draft(const transfer *t, size_t index, sw_draft *draft)
{
    place p;
    SW_TRY(find_place(t, index, &p));
    return (int64_t)index == t->first_lacking ? sw_draft_resume(draft, p.folder.text, p.name)
                                              : sw_draft_open(draft, p.folder.text, p.name);
}

/* Adds to `bytes` what is still to be received of a file. */
static sw_status look_for(transfer *t, size_t index, int64_t *bytes)
{
    place p;
    sw_path target;
    SW_TRY(find_place(t, index, &p));
    const char *own = t->request->paths[index];
    bool has_own = sw_mirror_finds(own);
    if (has_own && !holds_original(t, index, own))
        return sw_fail(
            SW_ERR_MISMATCH,
            "rank %d differs from rank 0 in its %s: it has only some of the files, and '%s' is not "
            "rank 0's; give every rank the same, or remove that file so that rank 0 sends it",
            sw_context_rank(t->context), t->request->what, own);
    if (sw_path_exists(p.path.text)) {
        if (sw_is_same_file(own, p.path.text) || holds_original(t, index, p.path.text))
            return SW_OK;
        unlink(p.path.text);
    }
    if (has_own && realpath(own, target.text) && symlink(target.text, p.path.text) == 0)
        return SW_OK;

    t->lacks[index] = t->someone_lacks[index] = 1;
    t->first_lacking = sw_min(t->first_lacking, (int64_t)index);
    sw_draft draft;
    SW_TRY(open_draft(t, index, &draft));
    *bytes += sw_max(t->originals[index].bytes - sw_draft_view(&draft).bytes, 0);
    sw_draft_suspend(&draft);
    return SW_OK;
}

static sw_status take_stock(transfer *t)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < t->request->n; i++)
        SW_TRY(look_for(t, i, &bytes));
    return sw_mirror_make_room(t->mirror, bytes, t->request->what);
}

/* ---- Sending ---- */

/* Collective. Sends a file from where the shortest of the drafts ends. `draft` is closed on a rank that does
 * not write it. */
static sw_status send_rest(transfer *t, size_t index, const sw_file *source, sw_draft *draft)
{
    const int64_t total = t->originals[index].bytes, done_before = t->meter.done_bytes;
    int64_t held = draft->path ? sw_min(sw_draft_view(draft).bytes, total) : total,
            most_missing = total - held;
    SW_TRY(sw_agree_max(t->context, &most_missing, 1));
    sw_status status = SW_OK;
    for (int64_t at = total - most_missing; at < total; at += BLOCK_BYTES) {
        int64_t bytes = sw_min(BLOCK_BYTES, total - at), skipped = sw_max(held - at, 0);
        sw_meter shown = t->meter;
        shown.done_bytes = done_before + at;
        sw_meter_show(&shown);
        SW_TRY(sw_agree(t->context, t->is_source ? sw_file_read(source, at, bytes, t->block) : status));
        SW_TRY(sw_broadcast(t->context, t->block, (size_t)bytes));
        if (skipped < bytes)
            status = sw_draft_write(draft, t->block + skipped, (size_t)(bytes - skipped));
    }
    return sw_agree(t->context, status);
}

static sw_status open_ends(const transfer *t, size_t index, sw_file *source, sw_draft *draft)
{
    if (t->is_source)
        return sw_file_open(source, t->request->paths[index]);
    return t->lacks[index] ? open_draft(t, index, draft) : SW_OK;
}

/* A draft is not synced while it grows, and its source may have changed, so it is read back. */
static sw_status publish_if_sound(transfer *t, size_t index, sw_draft *draft)
{
    const sw_file written = sw_draft_view(draft);
    sw_contents found;
    SW_TRY(sw_contents_read(&written, &found));
    if (!equals_original(t, index, found))
        return SW_OK;
    SW_TRY(sw_draft_publish(draft));
    sw_contents_remember(&written, found);
    t->lacks[index] = 0;
    return SW_OK;
}

/* Collective. */
static sw_status try_sending(transfer *t, size_t index)
{
    sw_file source = {0};
    sw_draft draft = {0};
    sw_status status = sw_agree(t->context, open_ends(t, index, &source, &draft));
    if (status == SW_OK)
        status = send_rest(t, index, &source, &draft);
    if (status == SW_OK)
        status = sw_agree(t->context, draft.path ? publish_if_sound(t, index, &draft) : SW_OK);
    if (status == SW_ERR_PEER_LOST)
        sw_draft_suspend(&draft);
    sw_draft_close(&draft);
    sw_file_close(&source);
    t->someone_lacks[index] = t->lacks[index];
    return status == SW_OK ? sw_agree_max(t->context, &t->someone_lacks[index], 1) : status;
}

/* Collective. */
static sw_status send_file(transfer *t, size_t index)
{
    for (int attempt = 0; attempt < MOST_ATTEMPTS && t->someone_lacks[index]; attempt++)
        SW_TRY(try_sending(t, index));
    t->meter.done_bytes += t->originals[index].bytes;
    if (!t->someone_lacks[index])
        return SW_OK;
    return sw_agree(
        t->context,
        sw_fail(SW_ERR_IO,
                "'%s' changed while it was sent to the other hosts; wait until it is complete, or "
                "give a copy",
                t->request->paths[index]));
}

/* Two jobs that were killed while they received the same file leave two drafts, of which one is taken up. */
static void clear_away_drafts(const transfer *t)
{
    place p;
    sw_path cleared = {""};
    for (size_t i = 0; i < t->request->n && find_place(t, i, &p) == SW_OK; i++) {
        if (strcmp(p.folder.text, cleared.text) != 0)
            sw_remove_abandoned_drafts(p.folder.text);
        cleared = p.folder;
    }
}

/* Collective. */
static sw_status fill(transfer *t)
{
    const size_t n = t->request->n;
    SW_TRY(sw_agree(t->context, t->is_source ? measure_originals(t) : SW_OK));
    SW_TRY(sw_broadcast(t->context, t->originals, n * sizeof *t->originals));
    SW_TRY(choose_writers(t));
    SW_TRY(sw_agree(t->context, t->writes ? take_stock(t) : SW_OK));
    SW_TRY(sw_agree_max(t->context, t->someone_lacks, n));
    for (size_t i = 0; i < n; i++)
        t->meter.total_bytes += t->someone_lacks[i] ? t->originals[i].bytes : 0;
    for (size_t i = 0; i < n; i++)
        if (t->someone_lacks[i])
            SW_TRY(send_file(t, i));
    sw_meter_show(&t->meter);
    if (t->writes)
        clear_away_drafts(t);
    return SW_OK;
}

sw_status sw_mirror_open(sw_context *context, const sw_mirror_request *request, sw_mirror *mirror)
{
    int64_t is_wanted = request->is_wanted;
    SW_TRY(sw_ranks_count(context) > 1 ? sw_agree_max(context, &is_wanted, 1) : SW_OK);
    if (!is_wanted)
        return SW_OK;
    bool is_source = sw_context_rank(context) == 0;
    transfer t = {context,
                  request,
                  mirror,
                  is_source,
                  .block = malloc(BLOCK_BYTES),
                  .originals = calloc(request->n, sizeof *t.originals),
                  .lacks = calloc(request->n, sizeof *t.lacks),
                  .someone_lacks = calloc(request->n, sizeof *t.someone_lacks),
                  .first_lacking = INT64_MAX,
                  .meter = {is_source ? request->options.progress : NULL, .user = request->options.user}};
    bool has_memory = t.block && t.originals && t.lacks && t.someone_lacks;
    sw_status status = sw_agree(context, has_memory ? SW_OK : sw_fail_memory("sending files"));
    if (status == SW_OK && has_memory)
        status = fill(&t);
    free(t.block);
    free(t.originals);
    free(t.lacks);
    free(t.someone_lacks);
    if (status != SW_OK)
        sw_mirror_close(mirror);
    return status;
}

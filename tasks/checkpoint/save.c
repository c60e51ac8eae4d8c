#include "tasks/checkpoint/save.h"

#include "tasks/checkpoint/upload.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Between steps ---- */

/* A checkpoint that cannot be loaded must not be found out only when it is needed. */
static sw_status check_total(const sw_save *save, const sw_save_rules *rules, const sw_trainer *trainer)
{
    int64_t n_wanted = 0, n_written = 0;
    SW_EACH (parameter, trainer->job.graph->parameters) {
        sw_content all[SW_MOST_CONTENTS];
        for (size_t i = 0, n = sw_saved_contents(trainer, *parameter, rules->omit_frozen, all); i < n; i++)
            n_wanted += sw_shape_size(all[i].shape);
    }
    for (int rank = 0; rank < rules->context->n_ranks; rank++)
        n_written += save->sizes[rank].n_elements;
    if (n_written == n_wanted)
        return SW_OK;
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "the ranks' shards have %" PRId64
                   " elements, but a checkpoint of this graph takes %" PRId64,
                   n_written, n_wanted);
}

sw_status sw_save_measure(sw_save *save, const sw_save_rules *rules, const sw_trainer *trainer)
{
    sw_context *context = rules->context;
    *save = (sw_save){trainer->n_trained, .sizes = calloc((size_t)context->n_ranks, sizeof *save->sizes)};
    SW_TRY(sw_agree(context, save->sizes ? sw_snapshot_plan(&save->snapshot, trainer, rules->omit_frozen)
                                         : sw_fail_memory("the list of ranks")));
    struct sw_part_size own = {save->snapshot.bytes, save->snapshot.n_elements};
    SW_TRY(sw_context_break(context,
                            sw_transport_all_gather(context->transport, &own, sizeof own, save->sizes)));
    return check_total(save, rules, trainer);
}

static sw_status take_record(sw_save *save, const sw_save_rules *rules, sw_trainer *trainer,
                             const void *caller_data, size_t caller_bytes)
{
    if (caller_bytes > 0 && !caller_data)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_save: the caller's data is NULL");
    if (caller_bytes > 0 && !(save->caller_data = malloc(caller_bytes)))
        return sw_fail_memory("a copy of the caller's data");
    if (caller_bytes > 0)
        memcpy(save->caller_data, caller_data, caller_bytes);
    save->caller_bytes = (int64_t)caller_bytes;
    return sw_record_make(trainer, rules->facts, rules->omit_frozen, &save->fields);
}

sw_status sw_save_prepare(sw_save *save, const sw_save_rules *rules, sw_trainer *trainer,
                          const void *caller_data, size_t caller_bytes)
{
    sw_context *context = rules->context;
    SW_TRY(sw_save_measure(save, rules, trainer));
    SW_TRY(sw_agree(context, context->rank == 0 ? take_record(save, rules, trainer, caller_data, caller_bytes)
                                                : SW_OK));
    if (context->rank > 0)
        sw_spool_reserve(&save->spool, trainer, save->snapshot.bytes);
    sw_error_keep(&save->refusal, sw_snapshot_submit(&save->snapshot));
    return SW_OK;
}

void sw_save_free(sw_save *save)
{
    sw_snapshot_free(&save->snapshot);
    json_decref(save->fields);
    free(save->caller_data);
    free(save->sizes);
    free(save->uploads);
    *save = (sw_save){0};
}

/* ---- On the thread ---- */

sw_status sw_save_tell_job(const sw_save_rules *rules, sw_status status)
{
    sw_watchdog_alarm(rules->context->watchdog, status);
    return status;
}

/* Collective. As sw_agree(), which belongs to the caller's thread. */
static sw_status agree(const sw_save_rules *rules, sw_status status)
{
    const sw_context *context = rules->context;
    sw_error failure = {0};
    sw_error_keep(&failure, status);
    /* in a job that has failed tasks end without running, and the slots may hold half of an update */
    SW_TRY(sw_watchdog_status(context->watchdog));
    int64_t first_failed = -(status == SW_OK ? context->n_ranks : context->rank);
    SW_TRY(sw_save_tell_job(rules, sw_transport_max(rules->transport, &first_failed, 1)));
    int rank = (int)-first_failed;
    if (rank == context->n_ranks)
        return SW_OK;
    SW_TRY(sw_save_tell_job(rules, sw_transport_broadcast(rules->transport, rank, &failure, sizeof failure)));
    if (context->n_ranks == 1)
        return sw_error_raise(&failure);
    return sw_fail(failure.status, "rank %d on %s: %s", rank, context->localities[rank].host,
                   failure.message);
}

static bool name_probe(sw_path *probe, const char *draft, int rank)
{
    char name[32];
    snprintf(name, sizeof name, "probe-%d", rank);
    return sw_path_join(probe, draft, name) == SW_OK;
}

/* Collective. A rank writes its own part only if a file that it makes in the new draft shows on rank 0. No
 * other folder has the draft's name. This is tried at every save, as a host may lose a mount. */
static sw_status find_uploads(sw_save *save, const sw_save_rules *rules, const char *draft)
{
    const sw_context *context = rules->context;
    sw_path probe;
    int descriptor = context->rank > 0 && name_probe(&probe, draft, context->rank)
                         ? open(probe.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                         : -1;
    if (descriptor >= 0)
        close(descriptor);
    SW_TRY(agree(rules, SW_OK));
    for (int rank = 1; context->rank == 0 && rank < context->n_ranks; rank++)
        save->uploads[rank] = !name_probe(&probe, draft, rank) || unlink(probe.text) != 0;
    SW_TRY(sw_save_tell_job(rules, sw_transport_broadcast(rules->transport, 0, save->uploads,
                                                          (size_t)context->n_ranks * sizeof *save->uploads)));
    if (descriptor >= 0 && save->uploads[context->rank])
        unlink(probe.text);
    return SW_OK;
}

bool sw_save_has_uploads(const sw_save *save, const sw_save_rules *rules)
{
    return save->uploads && memchr(save->uploads, true, (size_t)rules->context->n_ranks);
}

/* Collective. `status` is this rank's result so far. */
static sw_status open_draft(sw_save *save, const sw_save_rules *rules, sw_path *draft, sw_status status)
{
    const sw_context *context = rules->context;
    if (!(save->uploads = calloc((size_t)context->n_ranks, sizeof *save->uploads)))
        return agree(rules, sw_fail_memory("the list of ranks"));
    if (status == SW_OK)
        status = sw_checkpoints_draft_path(draft, rules->checkpoints.text, save->step, rules->job);
    if (status == SW_OK && context->rank == 0)
        status = sw_make_folder(draft->text);
    SW_TRY(agree(rules, status));
    SW_TRY(find_uploads(save, rules, draft->text));
    if (!sw_save_has_uploads(save, rules))
        return SW_OK;
    int n_chunks = context->rank == 0 ? SW_MOST_CHUNKS : save->uploads[context->rank];
    save->chunks = n_chunks ? sw_chunks_create(n_chunks) : NULL;
    return agree(rules, n_chunks && !save->chunks ? sw_fail_memory("sending a checkpoint") : SW_OK);
}

typedef struct own_part {
    sw_draft file;
    int64_t written;
    uint32_t *checksums;
} own_part;

static sw_status append(void *user, const void *data, int64_t bytes)
{
    own_part *part = user;
    return sw_write_summed(&part->file, &part->written, part->checksums, data, bytes);
}

/* Collective. Rank 0 syncs its own part last, because the updates of those that upload may wait for it. */
static sw_status write_parts(sw_save *save, const sw_save_rules *rules, const char *draft)
{
    int rank = rules->context->rank;
    if (save->uploads[rank])
        return agree(rules, sw_upload_send(save, rules));
    own_part part = {.checksums = save->snapshot.checksums};
    sw_status status = sw_draft_open(&part.file, draft, sw_part_name_of(rank).text);
    status = sw_snapshot_write(&save->snapshot, append, &part, status);
    if (save->chunks)
        status = sw_upload_receive(save, rules, draft, status);
    return agree(rules, sw_part_finish(&part.file, status));
}

/* Collective. Rank 0 takes the others' checksums in turn, in room that suits the largest part. */
static sw_status list_parts(sw_save *save, const sw_save_rules *rules, uint32_t *room)
{
    const sw_context *context = rules->context;
    json_t *parts = context->rank == 0 ? json_array() : NULL;
    int failed = 0;
    sw_status status = SW_OK;
    for (int rank = 0; status == SW_OK && rank < context->n_ranks; rank++) {
        bool is_own = rank == context->rank;
        uint32_t *checksums = is_own ? save->snapshot.checksums : room;
        sw_message message = {is_own ? 0 : rank, is_own,
                              .bytes = sw_n_blocks(save->sizes[rank].bytes) * (int64_t)sizeof *checksums};
        if (rank > 0 && (is_own || context->rank == 0))
            status = sw_save_tell_job(
                rules, sw_transport_exchange(rules->transport, &message, 1, (void *[]){checksums}));
        if (context->rank == 0)
            failed |= json_array_append_new(
                parts, sw_list_file(sw_part_name_of(rank).text, save->sizes[rank].bytes, checksums));
    }
    if (context->rank == 0)
        failed |= json_object_set_new(save->fields, "block_bytes", json_integer(SW_CHECKSUM_BLOCK_BYTES)) |
                  json_object_set_new(save->fields, "parts", parts);
    return status == SW_OK && failed ? sw_fail_memory("a checkpoint's manifest") : status;
}

static sw_status write_caller_data(sw_save *save, const char *folder, uint32_t *checksums)
{
    sw_draft draft;
    int64_t written = 0;
    memset(checksums, 0, (size_t)sw_n_blocks(save->caller_bytes) * sizeof *checksums);
    SW_TRY(sw_draft_open(&draft, folder, SW_CALLER_FILE));
    sw_status status = sw_write_summed(&draft, &written, checksums, save->caller_data, save->caller_bytes);
    if (status == SW_OK)
        status = sw_draft_publish(&draft);
    sw_draft_close(&draft);
    SW_TRY(status);
    if (json_object_set_new(save->fields, "caller", sw_list_file(SW_CALLER_FILE, written, checksums)) != 0)
        return sw_fail_memory("a checkpoint's manifest");
    return SW_OK;
}

static sw_status publish(sw_save *save, const sw_save_rules *rules, const char *draft, uint32_t *room)
{
    if (save->caller_bytes > 0)
        SW_TRY(write_caller_data(save, draft, room));
    SW_TRY(sw_manifest_write(save->fields, draft));
    SW_TRY(sw_checkpoints_publish(rules->checkpoints.text, save->step, rules->job));
    sw_checkpoints_prune(rules->checkpoints.text, save->step, &rules->retention, rules->job);
    return SW_OK;
}

static uint32_t *make_room(const sw_save *save, int n_ranks)
{
    int64_t most_bytes = save->caller_bytes;
    for (int rank = 0; rank < n_ranks; rank++)
        most_bytes = sw_max(most_bytes, save->sizes[rank].bytes);
    return calloc((size_t)sw_n_blocks(most_bytes) + 1, sizeof(uint32_t));
}

static uint32_t *volatile abandoned; /* MPI may yet write there, so it stays until the process ends */

sw_status sw_save_carry_out(sw_save *save, const sw_save_rules *rules)
{
    const sw_context *context = rules->context;
    uint32_t *room = make_room(save, context->n_ranks);
    sw_path draft = {""};
    sw_status status = room ? sw_error_raise(&save->refusal) : sw_fail_memory("a checkpoint's checksums");
    status = open_draft(save, rules, &draft, status);
    if (status != SW_OK || !save->uploads[context->rank])
        sw_spool_close(&save->spool);
    if (status == SW_OK)
        status = write_parts(save, rules, draft.text);
    else
        sw_snapshot_write(&save->snapshot, NULL, NULL, status);
    sw_chunks_destroy(save->chunks, context);
    save->chunks = NULL;
    if (status == SW_OK && room) {
        status = list_parts(save, rules, room);
        if (status == SW_OK && context->rank == 0)
            status = publish(save, rules, draft.text, room);
        status = agree(rules, status);
    }
    if (sw_watchdog_has_failed(context->watchdog))
        abandoned = room;
    else
        free(room);
    if (status != SW_OK && context->rank == 0 && *draft.text)
        sw_remove_tree(draft.text);
    return status;
}

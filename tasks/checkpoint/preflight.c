#include "tasks/checkpoint/preflight.h"

#include "base/disk.h"

static sw_status write_probe(const char *folder, const char *probe)
{
    if (!sw_path_exists(probe))
        return sw_fail(
            SW_ERR_IO,
            "'%s' is not the folder that rank 0 has; each rank writes its own part of a checkpoint, "
            "so it must be on a file system that all hosts share",
            folder);
    sw_draft draft;
    SW_TRY(sw_draft_open(&draft, probe, "probe"));
    sw_status status = sw_draft_write(&draft, "", 1);
    sw_draft_close(&draft);
    return status;
}

/* Collective. */
static sw_status check_shared(const sw_save_rules *rules, const char *folder)
{
    sw_context *context = rules->context;
    sw_path probe = {""};
    sw_status status = sw_shelf_draft_path(&probe, folder, 0, rules->job);
    SW_TRY(sw_agree(context, status == SW_OK && context->rank == 0 ? sw_make_folder(probe.text) : status));
    status = sw_agree(context, write_probe(folder, probe.text));
    if (context->rank == 0)
        sw_remove_tree(probe.text);
    return status;
}

static sw_status check_room(const char *folder, double needed)
{
    double available = sw_free_bytes(folder);
    if (available >= needed)
        return SW_OK;
    return sw_fail(
        SW_ERR_IO,
        "the folder '%s' has %.1f MiB of space, and a checkpoint takes %.1f MiB; make room or choose "
        "another",
        folder, available / SW_MIB, needed / SW_MIB);
}

static sw_status measure(const sw_save_rules *rules, const sw_trainer *trainer, int64_t *bytes)
{
    sw_save save;
    sw_status status = sw_save_measure(&save, rules, trainer);
    *bytes = 0;
    for (int rank = 0; status == SW_OK && rank < rules->context->n_ranks; rank++)
        *bytes += save.sizes[rank].bytes;
    sw_save_free(&save);
    return status;
}

sw_status sw_preflight(const sw_save_rules *rules, const char *folder, const sw_trainer *trainer,
                       int64_t *bytes)
{
    SW_TRY(check_shared(rules, folder));
    SW_TRY(measure(rules, trainer, bytes));
    return sw_agree(rules->context, rules->context->rank == 0 ? check_room(folder, (double)*bytes) : SW_OK);
}

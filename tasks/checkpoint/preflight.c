#include "tasks/checkpoint/preflight.h"

#include "base/disk.h"

static sw_status check_writable(const char *folder)
{
    sw_draft draft;
    SW_TRY(sw_draft_open(&draft, folder, "probe"));
    sw_status status = sw_draft_write(&draft, "", 1);
    sw_draft_close(&draft);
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
    SW_TRY(sw_agree(rules->context, rules->context->rank == 0 ? check_writable(folder) : SW_OK));
    SW_TRY(measure(rules, trainer, bytes));
    return sw_agree(rules->context, rules->context->rank == 0 ? check_room(folder, (double)*bytes) : SW_OK);
}

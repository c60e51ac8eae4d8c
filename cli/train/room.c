#include "cli/train/room.h"

#include "base/clock.h"
#include "base/disk.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/common/print.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const double LOOK_EVERY_S = 0.1, LONGEST_PAUSE_S = 60;

int64_t cli_room_for(int64_t bytes)
{
    return bytes + bytes / 256 + (32 << 10);
}

sw_status cli_room_measure(const cli_job *job, int64_t *bytes)
{
    *bytes = job->rank == 0 ? (int64_t)fmin(sw_free_bytes(job->flags.out), 0x1p62) : 0;
    return sw_broadcast(job->context, bytes, sizeof *bytes);
}

/* ---- Before training ---- */

/* An old checkpoint goes only once its successor is whole, and the model is written beside those that stay.
 */
static sw_status check_here(const cli_job *job, const cli_room_need *need)
{
    int64_t n_at_end = need->n_saves ? sw_min(need->keep, need->n_found + need->n_saves) : need->n_found;
    int64_t n_at_most = sw_min(sw_max(need->keep, need->n_found) + 1, need->n_found + need->n_saves);
    double each = (double)cli_room_for(need->checkpoint_bytes),
           model = (double)cli_room_for(need->model_bytes), available = sw_free_bytes(job->flags.out);
    double needed =
        fmax((double)(n_at_most - need->n_found) * each, (double)(n_at_end - need->n_found) * each + model);
    if (available >= needed)
        return SW_OK;
    const char *remedy = need->keep > 1 ? "keep fewer with --keep-checkpoints"
                         : cli_keeps_checkpoints(&job->flags)
                             ? "ask for no checkpoints and give --no-autosave"
                             : "do without checkpoints by --no-autosave";
    return sw_fail(
        SW_ERR_IO,
        "the folder '%s' has %.2f MiB of space, and this run needs %.2f: the model takes %.1f MiB, and it "
        "holds up to %" PRId64 " checkpoints of %.1f MiB at once; make room, choose another --out, or %s",
        job->flags.out, available / SW_MIB, needed / SW_MIB, model / SW_MIB, n_at_most, each / SW_MIB,
        remedy);
}

sw_status cli_room_check(const cli_job *job, const cli_room_need *need)
{
    return sw_agree(job->context, job->rank == 0 && need->n_saves > 0 ? check_here(job, need) : SW_OK);
}

/* ---- When it runs out ---- */

static double timeout_s(const cli_job *job)
{
    double seconds = 0;
    sw_parse_duration(cli_job_setting(job, "SHARDWEAVE_TIMEOUT"), &seconds);
    return seconds;
}

/* The failure may be another rank's, so its message is all that tells of its errno. */
static bool lacks_room(const cli_job *job, const sw_error *failure, int64_t bytes)
{
    return strstr(failure->message, strerror(ENOSPC)) || strstr(failure->message, strerror(EDQUOT)) ||
           sw_free_bytes(job->flags.out) < (double)bytes;
}

typedef enum decision { GIVE_UP, WAIT, TRY_AGAIN } decision;

/* A quota does not show in the free space, so only trying tells. The attempts therefore grow further apart.
 */
static decision decide(const cli_job *job, const cli_shortage *shortage, int64_t bytes, double failed_s)
{
    double now_s = sw_now_s();
    if (now_s - shortage->began_s >= timeout_s(job))
        return GIVE_UP;
    return now_s - failed_s >= shortage->pause_s && sw_free_bytes(job->flags.out) >= (double)bytes ? TRY_AGAIN
                                                                                                   : WAIT;
}

static decision begin_to_wait(const cli_job *job, cli_shortage *shortage, const sw_error *failure,
                              int64_t bytes)
{
    if (!lacks_room(job, failure, bytes))
        return GIVE_UP;
    if (shortage->began_s == 0) {
        shortage->began_s = sw_now_s();
        cli_say("%s", failure->message);
        cli_say("waiting up to %s (SHARDWEAVE_TIMEOUT) for %.1f MiB of room in '%s'; nothing is lost if you "
                "make some, and only SIGKILL or a second Ctrl-C gives up sooner",
                cli_duration(timeout_s(job)).text, (double)bytes / SW_MIB, job->flags.out);
    }
    shortage->pause_s = fmin(fmax(2 * shortage->pause_s, LOOK_EVERY_S), LONGEST_PAUSE_S);
    return WAIT;
}

bool cli_room_await(const cli_job *job, cli_shortage *shortage, int64_t bytes, sw_status *status)
{
    if (*status == SW_OK)
        *shortage = (cli_shortage){0};
    if (*status != SW_ERR_IO)
        return false;
    sw_error failure = {0};
    sw_error_keep(&failure, *status);
    double failed_s = sw_now_s();
    decision next = job->rank == 0 ? begin_to_wait(job, shortage, &failure, bytes) : WAIT;
    while ((*status = sw_broadcast(job->context, &next, sizeof next)) == SW_OK && next == WAIT) {
        sw_sleep_s(LOOK_EVERY_S);
        sw_note_progress();
        next = job->rank == 0 ? decide(job, shortage, bytes, failed_s) : WAIT;
    }
    if (*status != SW_OK)
        return false;
    *status = sw_error_raise(&failure);
    return next == TRY_AGAIN;
}

/* MPI as the whole process sees it: starting it, its errors, and finalising or aborting it. */
#include "mesh/mpi_calls.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

sw_status sw_mpi_check(int code, const char *call)
{
    if (code == MPI_SUCCESS)
        return SW_OK;
    char text[MPI_MAX_ERROR_STRING];
    int length, class;
    MPI_Error_class(code, &class);
    if (class == MPI_ERR_TRUNCATE) /* it may come before the roll call's answer */
        return sw_fail(SW_ERR_MISMATCH, "a message of another call has arrived; every rank must make the "
                                        "same collective calls");
    MPI_Error_string(code, text, &length);
    return sw_fail(SW_ERR_PEER_LOST, "%s failed: %s", call, text);
}

bool sw_mpi_is_running(void)
{
    int started, ended;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

static _Atomic bool abandoned_something, all_will_finalise;

void sw_mpi_note_abandoned(void)
{
    abandoned_something = true;
}

bool sw_mpi_has_abandoned(void)
{
    return abandoned_something;
}

void sw_transport_expect_all_to_finalise(bool expects)
{
    all_will_finalise = expects;
}

static void finalise_mpi(void)
{
    if (sw_mpi_is_running() && (!abandoned_something || all_will_finalise))
        MPI_Finalize();
}

sw_status sw_transport_join(bool launched, int *rank, int *n_ranks)
{
    int started, level;
    MPI_Initialized(&started);
    if (launched && !started) {
        SW_TRY(sw_mpi_check(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread"));
        atexit(finalise_mpi);
    } else if (launched && !sw_mpi_is_running()) {
        return sw_fail(SW_ERR_STATE, "the program has already finalised MPI");
    }
    *rank = 0;
    *n_ranks = 1;
    if (sw_mpi_is_running()) {
        MPI_Comm_rank(MPI_COMM_WORLD, rank);
        MPI_Comm_size(MPI_COMM_WORLD, n_ranks);
    }
    return SW_OK;
}

/* On an abort, MPICH's launcher drops what it has not yet read from a rank's standard error. */
static void await_reader_of_errors(void)
{
    struct stat errors;
    if (fstat(STDERR_FILENO, &errors) != 0 || !S_ISFIFO(errors.st_mode))
        return;
    int n_unread;
    for (double until_s = sw_now_s() + 2;
         ioctl(STDERR_FILENO, FIONREAD, &n_unread) == 0 && n_unread > 0 && sw_now_s() < until_s;)
        sw_sleep_s(1e-3);
}

void sw_transport_abort(int exit_status)
{
    await_reader_of_errors();
    if (sw_mpi_is_running())
        MPI_Abort(MPI_COMM_WORLD, exit_status);
    _exit(exit_status);
}

/* Open MPI gives each rank a segment, through which it sends, and the host's other ranks map it. How much of
 * them a rank touches depends on timing, and grows where the kernel does not copy between processes. The
 * sizes are the defaults of btl_vader_segment_size, as ompi_info shows them in 4.1.4 and 5.0.11. */
int64_t sw_transport_shared_bytes(int ranks_on_host)
{
#if OMPI_MAJOR_VERSION >= 5
    const int64_t segment_bytes = 16 * SW_MIB;
#else
    const int64_t segment_bytes = 4 * SW_MIB;
#endif
    return ranks_on_host > 1 ? ranks_on_host * segment_bytes : 0;
}

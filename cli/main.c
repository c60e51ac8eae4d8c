/* The shardweave command. Failures are agreed between the ranks, so rank 0 speaks for the job. */
#include "base/openmp.h"
#include "cli/guard.h"
#include "cli/job.h"
#include "cli/print.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_WRONG_FLAG = 2, EXIT_STOPPED = 75 };

/* The first failure is said, by whichever thread comes to it. */
static void say_failure(void)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        cli_say("shardweave: %s", sw_last_error());
}

/* Each rank finds out by itself that the job is lost. It leaves rank 0 the time to say so and end them all,
 * and rank 1 after it. */
static void abandon(void *argument, sw_status status)
{
    (void)status;
    const cli_job *job = argument;
    for (unsigned left_s = job->rank == 0 ? 0 : job->rank == 1 ? 3 : 4; left_s > 0;)
        left_s = sleep(left_s);
    say_failure();
    sw_job_abort(EXIT_FAILED);
}

static sw_status run(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    if (!flags->help && !flags->version) {
        SW_TRY(cli_job_agree(job, cli_check_fields(job)));
        SW_TRY(cli_job_locate_model(job));
        SW_TRY(cli_guard_outputs(job));
        SW_TRY(flags->command->run(job));
    } else if (job->rank == 0 && flags->help)
        cli_print_help(stdout, flags->command);
    else if (job->rank == 0)
        printf("shardweave %s\n", sw_version());

    if (fflush(stdout) != 0 || ferror(stdout))
        return sw_fail(SW_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    return SW_OK;
}

int main(int argc, char **argv)
{
    /* A limit on file size or a closed pipe then fails the write, which is reported, and ends no rank. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    sw_openmp_unbind();

    cli_job job = {0};
    sw_status status = cli_job_start(&job, argc, argv);
    sw_context_set_last_resort(job.context, abandon, &job);
    if (status == SW_OK)
        status = run(&job);

    if (status == SW_ERR_PEER_LOST)
        abandon(&job, status);
    if (status != SW_OK && job.rank == 0)
        say_failure();
    cli_job_end(&job);

    if (status == SW_OK)
        return job.has_stopped ? EXIT_STOPPED : EXIT_DONE;
    return status == SW_ERR_SETTING ? EXIT_WRONG_FLAG : EXIT_FAILED;
}

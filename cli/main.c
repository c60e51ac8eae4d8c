/* The shardweave command. Failures are agreed between the ranks, so rank 0 speaks for the job. */
#include "base/openmp.h"
#include "cli/common/exit.h"
#include "cli/common/print.h"
#include "cli/common/signals.h"
#include "cli/common/supervised.h"
#include "cli/common/words.h"
#include "cli/job/guard.h"
#include "cli/job/resumption.h"
#include "cli/launch/launch.h"
#include "cli/launch/probe.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* MPI_Abort asks the launcher's daemon, which may itself be waiting for a lost host. */
enum { ABORT_PATIENCE_S = 5 };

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
    const cli_job *job = argument;
    for (unsigned left_s = job->rank == 0 ? 0 : job->rank == 1 ? 3 : 4; left_s > 0;)
        left_s = sleep(left_s);
    if (status == SW_ERR_PEER_LOST && cli_supervisor_briefing()) {
        if (cli_has_caught_notice())
            cli_tell_supervisor(CLI_NOTICE, "%s", "");
        cli_tell_supervisor(CLI_LOST, "%s", sw_last_error());
        sleep(1); /* launch ends the job, and does it without the launcher's page of words */
    } else {
        say_failure();
        cli_tell_supervisor(CLI_ENDED, "%d %d 0", CLI_EXIT_FAILED, status);
    }
    alarm(ABORT_PATIENCE_S);
    sw_job_abort(CLI_EXIT_FAILED);
}

static sw_status run_subcommand(cli_job *job)
{
    switch (job->flags.command->id) {
    case CLI_TRAIN:
        return cli_train(job);
    case CLI_EVAL:
        return cli_eval(job);
    case CLI_GENERATE:
        return cli_generate(job);
    case CLI_DATA:
        return cli_data(job);
    case CLI_TOKENIZE:
        return cli_tokenize(job);
    case CLI_INSPECT:
        return cli_inspect(job);
    case CLI_EXPORT:
        return cli_export(job);
    case CLI_PLAN:
        return cli_plan(job);
    case CLI_TOPOLOGY:
        return cli_topology(job);
    case CLI_ENV:
        return cli_env(job);
    case CLI_LAUNCH:
    case CLI_PROBE:
        break;
    }
    return sw_fail(SW_ERR_STATE, "%s cannot run as a rank of a job", job->flags.command->name);
}

static sw_status run(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    if (job->rank == 0) {
        cli_tell_supervisor(CLI_JOINED, "%s", "");
        cli_resumption_note_folder();
    }
    if (!flags->help && !flags->version) {
        SW_TRY(cli_job_agree(job, cli_check_fields(job)));
        SW_TRY(cli_job_locate_model(job));
        SW_TRY(cli_guard_outputs(job));
        SW_TRY(run_subcommand(job));
    } else if (job->rank == 0) {
        cli_print_about(flags);
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return sw_fail(SW_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    return SW_OK;
}

/* launch takes the exit status from a status line. The launcher would answer any other than 0 with a page of
 * its own, and by killing the ranks that are still tidying up. */
static int run_as_rank(int argc, char **argv)
{
    cli_job job = {0};
    sw_status status = cli_supervised_begin();
    if (status == SW_OK)
        status = cli_job_start(&job, argc, argv);
    sw_context_set_last_resort(job.context, abandon, &job);
    if (status == SW_OK)
        status = run(&job);

    if (status == SW_ERR_PEER_LOST)
        abandon(&job, status);
    if (status != SW_OK && job.rank == 0)
        say_failure();
    bool has_stopped = status == SW_OK && job.has_stopped;
    int exit_status = has_stopped ? CLI_EXIT_STOPPED : cli_exit_status(status);
    fflush(stdout);
    if (job.rank == 0)
        cli_tell_supervisor(CLI_ENDED, "%d %d %d", exit_status, status,
                            has_stopped ? cli_resumption_stop_cause(&job) : 0);
    if (status == SW_OK)
        cli_resumption_unmark_folder(&job);
    cli_job_end(&job);
    return cli_supervisor_briefing() ? CLI_EXIT_DONE : exit_status;
}

static int run_alone(int argc, char **argv)
{
    cli_flags flags;
    sw_status status = cli_parse(argc, argv, &flags);
    int exit_status = cli_exit_status(status);
    if (status != SW_OK)
        say_failure();
    else if (flags.help || flags.version)
        cli_print_about(&flags);
    else
        exit_status = flags.command->id == CLI_LAUNCH ? cli_launch(&flags) : cli_probe_answer(&flags);
    cli_flags_free(&flags);
    return exit_status;
}

int main(int argc, char **argv)
{
    /* A limit on file size or a closed pipe then fails the write, which is reported, and ends no rank. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    sw_openmp_unbind();

    cli_words_decode(&argc, &argv);
    const cli_command *command = argc > 1 ? cli_command_named(argv[1]) : NULL;
    return command && command->runs_alone ? run_alone(argc, argv) : run_as_rank(argc, argv);
}

#include "cli/launch/reaper.h"

#include "base/clock.h"
#include "base/disk.h"
#include "base/environment.h"
#include "cli/common/protocol.h"
#include "cli/launch/launcher.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long a launcher gets to end its job and tidy up, and then the kernel to end what was killed. */
static const double GRACE_S = 1, KILL_PATIENCE_S = 5;

enum { CANNOT_RUN = 127, BY_SIGNAL = 128 };

/* A service manager or `pkill` may send SIGTERM to every process at once. mpirun would answer it by killing
 * the ranks while they save, so it starts with that signal blocked. */
__attribute__((noreturn)) static void become_launcher(char *const *words)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    execvp(words[0], words);
    dprintf(STDERR_FILENO, "cannot run '%s': %s\n", words[0], strerror(errno));
    _exit(CANNOT_RUN);
}

/* Collects the children that have ended, and returns whether any is left. */
static bool reap(pid_t launcher, int *status)
{
    int how;
    pid_t ended;
    while ((ended = waitpid(-1, &how, WNOHANG)) > 0)
        if (ended == launcher)
            *status = WIFEXITED(how) ? WEXITSTATUS(how) : BY_SIGNAL + WTERMSIG(how);
    return ended == 0;
}

/* The line is "PID (NAME) STATE PARENT ...", and the name may hold anything. */
static void kill_if_child(const char *path)
{
    char line[256] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    const char *name_end = fread(line, 1, sizeof line - 1, file) > 0 ? strrchr(line, ')') : NULL;
    fclose(file);
    if (name_end && strlen(name_end) > 4 && strtol(name_end + 4, NULL, 10) == getpid())
        kill((pid_t)strtol(line, NULL, 10), SIGKILL);
}

static void kill_children(void)
{
    glob_t found;
    if (glob("/proc/[0-9]*/stat", GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        kill_if_child(found.gl_pathv[i]);
    globfree(&found);
}

/* The children of a child that is killed become ours, and are killed in the next round. */
static void end_all(pid_t launcher, int *status)
{
    const int requests[] = {SIGCONT, SIGTERM, SIGINT}; /* srun obeys the second, and mpirun the third */
    for (size_t i = 0; i < sizeof requests / sizeof *requests && *status < 0; i++)
        kill(launcher, requests[i]);
    for (double start_s = sw_now_s(); reap(launcher, status) && sw_now_s() < start_s + KILL_PATIENCE_S;) {
        if (sw_now_s() > start_s + GRACE_S)
            kill_children();
        sw_sleep_s(0.01);
    }
}

/* Returns the launcher's status. */
static int run_launcher(char *const *words)
{
    pid_t launcher = fork();
    if (launcher == 0)
        become_launcher(words);
    if (launcher < 0)
        return CANNOT_RUN;

    sigset_t all;
    sigfillset(&all);
    int status = -1;
    for (int number = 0; status < 0 && number != CLI_END_SIGNAL; reap(launcher, &status)) {
        number = sigwaitinfo(&all, NULL);
        if (number == SIGTSTP || number == SIGCONT)
            kill(launcher, number);
    }
    if (status != 0) /* what a good job leaves is meant to stay, such as a shared ssh connection */
        end_all(launcher, &status);
    return status < 0 ? BY_SIGNAL + SIGKILL : cli_launcher_status(status);
}

void cli_reaper_run(pid_t supervisor, char *const *words)
{
    prctl(PR_SET_NAME, "sw-reaper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, CLI_END_SIGNAL);
    if (getppid() != supervisor)
        _exit(CANNOT_RUN);
    setsid();

    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/shardweave-XXXXXX", sw_environment_temporary_folder());
    bool has_folder = cli_launcher_leaves_files() && mkdtemp(folder);
    sw_environment_lend(&(sw_loan){CLI_TMPDIR_VARIABLE, sw_environment_temporary_folder(), .overrides = true},
                        has_folder);
    sw_environment_lend(&(sw_loan){"TMPDIR", folder, .overrides = true}, has_folder);
    int status = run_launcher(words);
    if (has_folder)
        sw_remove_tree(folder);
    _exit(status);
}

#include "cli/launch/child.h"

#include "cli/common/protocol.h"
#include "cli/launch/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_END, WRITE_END };
enum {
    MOST_READS = 16
}; /* in one call, so that a job that writes much does not keep launch from its other work */

static pid_t fork_reaper(const cli_words *words, int input, int output)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t supervisor = getpid(), reaper = fork();
    if (reaper == 0) {
        dup2(input, STDIN_FILENO);
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        closefrom(STDERR_FILENO + 1); /* or the launcher's input would never end */
        cli_reaper_run(supervisor, words->list.at);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return reaper;
}

sw_status cli_child_start(cli_child *child, const cli_words *words)
{
    if (words->lacks_memory)
        return sw_fail_memory("a command line");
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    pid_t reaper = pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0
                       ? fork_reaper(words, input[READ_END], output[WRITE_END])
                       : -1;
    sw_status status =
        reaper > 0 ? SW_OK
                   : sw_fail(SW_ERR_RUNTIME, "cannot start '%s': %s", *words->list.at, strerror(errno));
    close(input[READ_END]);
    close(output[WRITE_END]);
    if (status != SW_OK) {
        close(input[WRITE_END]);
        close(output[READ_END]);
        return status;
    }
    fcntl(output[READ_END], F_SETFL, O_NONBLOCK);
    *child = (cli_child){reaper, .output = output[READ_END], .input = input[WRITE_END]};
    return SW_OK;
}

void cli_child_close_input(cli_child *child)
{
    if (child->input >= 0)
        close(child->input);
    child->input = -1;
}

/* Passes on the text before `end`, and removes it together with the byte there. A launcher may put one rank's
 * status line into the middle of another's line, whose start then stays. */
static void pass_line(cli_child *child, char *end, cli_line_fn *take, void *user)
{
    char *mark = memrchr(child->unread, CLI_STATUS_MARK, (size_t)(end - child->unread));
    char *start = mark ? mark : child->unread;
    *end = '\0';
    if (end > start && end[-1] == '\r')
        end[-1] = '\0';
    if (take && mark && mark[1])
        take(user, mark[1], mark + 2);
    else if (take && !mark)
        take(user, 0, start);
    size_t n_after = child->n_unread - (size_t)(end + 1 - child->unread);
    memmove(start, end + 1, n_after);
    child->n_unread = (size_t)(start - child->unread) + n_after;
}

/* Ends a line that is too long, or that its writer never ended. */
static void cut_line(cli_child *child, cli_line_fn *take, void *user)
{
    pass_line(child, &child->unread[child->n_unread++], take, user);
}

void cli_child_read(cli_child *child, cli_line_fn *take, void *user)
{
    if (!child->reaper)
        return;
    int how;
    bool has_ended = waitpid(child->reaper, &how, WNOHANG) == child->reaper;
    const size_t room = sizeof child->unread - 1;
    for (int n_reads = 0; has_ended || n_reads < MOST_READS; n_reads++) {
        ssize_t n = read(child->output, child->unread + child->n_unread, room - child->n_unread);
        if (n <= 0)
            break;
        child->n_unread += (size_t)n;
        for (char *end; (end = memchr(child->unread, '\n', child->n_unread));)
            pass_line(child, end, take, user);
        if (child->n_unread == room)
            cut_line(child, take, user);
    }
    if (!has_ended)
        return;
    if (child->n_unread > 0)
        cut_line(child, take, user);
    close(child->output);
    cli_child_close_input(child);
    child->reaper = 0;
    child->status = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
}

void cli_child_await(const cli_child *child, double seconds)
{
    poll(&(struct pollfd){child->reaper ? child->output : -1, .events = POLLIN}, 1, (int)(seconds * 1e3));
}

void cli_child_signal(const cli_child *child, int number)
{
    if (child->reaper)
        kill(child->reaper, number);
}

void cli_child_end(cli_child *child)
{
    cli_child_signal(child, CLI_END_SIGNAL);
    for (cli_child_read(child, NULL, NULL); child->reaper; cli_child_read(child, NULL, NULL))
        cli_child_await(child, 0.05);
}

#include "cli/launch/complaints.h"

#include "base/numbers.h"
#include "cli/launch/allocation.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { READ_END, WRITE_END };

/* Each complaint opens with a write of its own, and after it the job is over. */
static bool opens_complaint(const char *packet)
{
    const char *const openings[] = {
        "YOUR APPLICATION TERMINATED WITH THE EXIT STRING: ",
        "------------------------------------------------------------\nA daemon failed to report back "};
    for (size_t i = 0; i < SW_COUNT(openings); i++)
        if (strncmp(packet, openings[i], strlen(openings[i])) == 0)
            return true;
    return strcmp(packet, "\n==================================================") == 0;
}

__attribute__((noreturn)) static void pass_on(int packets)
{
    FILE *to = stdout;
    char packet[PIPE_BUF + 1];
    for (ssize_t n; (n = read(packets, packet, PIPE_BUF)) > 0;) {
        packet[n] = '\0';
        to = opens_complaint(packet) ? stderr : to;
        if (fwrite(packet, 1, (size_t)n, to) != (size_t)n || fflush(to) != 0)
            break;
    }
    _exit(0);
}

/* With O_DIRECT, a pipe keeps writes apart. */
pid_t cli_divert_complaints(void)
{
    int ends[2];
    if (SW_OPEN_MPI_VERSION == 4 || cli_is_in_allocation() || pipe2(ends, O_DIRECT) != 0)
        return -1;
    pid_t copier = fork();
    if (copier == 0) {
        close(ends[WRITE_END]);
        pass_on(ends[READ_END]);
    }
    if (copier > 0)
        dup2(ends[WRITE_END], STDOUT_FILENO);
    close(ends[READ_END]);
    close(ends[WRITE_END]);
    return copier;
}

/* The ranks of launch never exit with these numbers themselves. */
int cli_launcher_status(int status)
{
    bool is_mpichs = !SW_MPI_IS_OPEN_MPI && !cli_is_in_allocation();
    return is_mpichs && status > SIGINT && status < SIGRTMIN ? 128 + status : status;
}

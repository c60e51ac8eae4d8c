#include "cli/launch/complaints.h"

#include "base/numbers.h"
#include "cli/launch/allocation.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { READ_END, WRITE_END };
enum { PIPE_BYTES = 64 << 10 };

/* Returns how many of the bytes of one read precede a complaint. After a complaint the job is over. */
static size_t count_results(const char *text, size_t bytes)
{
    static const char of_open_mpi[] =
        "------------------------------------------------------------\nA daemon failed to report back ";
    if (SW_MPI_IS_OPEN_MPI) {
        const char *found = memmem(text, bytes, of_open_mpi, sizeof of_open_mpi - 1);
        return found ? (size_t)(found - text) : bytes;
    }
    const char *const of_mpich[] = {"[mpiexec@", "YOUR APPLICATION TERMINATED WITH THE EXIT STRING: "};
    for (size_t i = 0; i < SW_COUNT(of_mpich); i++)
        if (strncmp(text, of_mpich[i], strlen(of_mpich[i])) == 0)
            return 0;
    return strcmp(text, "\n==================================================") == 0 ? 0 : bytes;
}

__attribute__((noreturn)) static void pass_on(int from)
{
    static char text[PIPE_BYTES + 1];
    bool has_complained = false;
    for (ssize_t n; (n = read(from, text, PIPE_BYTES)) > 0;) {
        text[n] = '\0';
        size_t n_results = has_complained ? 0 : count_results(text, (size_t)n);
        has_complained = n_results < (size_t)n;
        fwrite(text + n_results, 1, (size_t)n - n_results, stderr);
        if (fwrite(text, 1, n_results, stdout) != n_results || fflush(stdout) != 0)
            break;
    }
    _exit(0);
}

/* MPICH's complaints are told from results by how its writes begin, which a pipe keeps apart with O_DIRECT.
 */
pid_t cli_divert_complaints(void)
{
    int ends[2];
    if (SW_OPEN_MPI_VERSION == 4 || cli_is_in_allocation() ||
        pipe2(ends, SW_MPI_IS_OPEN_MPI ? 0 : O_DIRECT) != 0)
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

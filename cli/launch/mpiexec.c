/* The command lines of Open MPI's mpirun and MPICH's mpiexec. */
#include "cli/launch/launcher.h"

#include "base/numbers.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

static bool has_rank_0_here(const cli_hosts *hosts)
{
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    const char *first = cli_hosts_find_rank(hosts, 0)->name;
    return strcmp(first, "localhost") == 0 || strcmp(first, own) == 0;
}

/* Open MPI gives the first ranks to its own host, wherever that is in the list, unless it maps in sequence.
 */
static void add_open_mpi_options(const cli_hosts *hosts, const cli_words *variables, cli_words *line)
{
    bool in_sequence = !has_rank_0_here(hosts);
    cli_words_add(line, "--host");
    cli_launcher_add_hosts(hosts, in_sequence, line);
    cli_words_add(line, "--map-by");
    cli_words_add(line, in_sequence ? "seq" : "slot");
    if (SW_OPEN_MPI_VERSION >=
        5) /* or it holds an unfinished line back, and may move it to the other stream */
        cli_words_add(line, "--output=:raw");
    if (geteuid() == 0)
        cli_words_add(line, "--allow-run-as-root");
    SW_EACH (name, variables->list) {
        cli_words_add(line, "-x");
        cli_words_add(line, "%s", *name);
    }
}

/* MPICH would pass on every variable, and fail on a host that lacks the working folder. There a rank starts
 * in the home folder instead, as under Open MPI. */
static void add_mpich_options(const cli_hosts *hosts, const cli_words *variables, cli_words *line)
{
    cli_words_add(line, "-hosts");
    cli_launcher_add_hosts(hosts, false, line);
    cli_words_add(line, "-genvlist");
    cli_words_add_joined(line, variables);

    char folder[PATH_MAX];
    const char *const in_folder[] = {"-wdir",
                                     "/",
                                     "/bin/sh",
                                     "-c",
                                     "cd \"$0\" 2>/dev/null || cd; exec \"$@\"",
                                     getcwd(folder, sizeof folder) ? folder : "/"};
    for (size_t i = 0; i < SW_COUNT(in_folder); i++)
        cli_words_add(line, "%s", in_folder[i]);
}

void cli_mpiexec_words(const cli_hosts *hosts, const cli_words *variables, cli_words *line)
{
    if (!SW_MPI_IS_OPEN_MPI) { /* MPICH's -genvlist overlooks the last variable of the environment */
        cli_words_add(line, "env");
        cli_words_add(line, "SW_LAST_VARIABLE=");
    }
    cli_words_add(line, SW_MPIEXEC);
    cli_words_add(line, "-n");
    cli_words_add(line, "%d", cli_hosts_count_ranks(hosts));
    cli_words_add(line, "--bind-to");
    cli_words_add(line, "none");
    if (SW_MPI_IS_OPEN_MPI)
        add_open_mpi_options(hosts, variables, line);
    else
        add_mpich_options(hosts, variables, line);
}

#include "cli/launch/launcher.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/numbers.h"
#include "cli/common/protocol.h"
#include "cli/launch/allocation.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What tunes the command and the libraries under it. Variables that describe one host, such as
 * CUDA_VISIBLE_DEVICES or HOME, stay there. Open MPI passes on its own. */
static const char *const passed_on[] = {CLI_BRIEFING_VARIABLE,
                                        "SHARDWEAVE_*",
                                        "STARPU_*",
                                        "HWLOC_COMPONENTS",
                                        "LD_LIBRARY_PATH",
                                        "NCCL_*",
                                        "MPIR_CVAR_*",
                                        "MPICH_*",
                                        "UCX_*",
                                        "FI_*",
                                        "ONEDNN_*",
                                        "DNNL_*",
                                        "XDG_CACHE_HOME",
                                        "HF_HOME",
                                        "HF_HUB_*",
                                        "HF_ENDPOINT",
                                        "HUGGINGFACE_HUB_CACHE",
                                        "TRANSFORMERS_OFFLINE",
                                        "SSL_CERT_FILE",
                                        "CURL_CA_BUNDLE",
                                        "TZ",
                                        "TERM",
                                        "NO_COLOR"};

static void add_if_passed_on(void *variables, const char *name, const char *value)
{
    (void)value;
    for (size_t i = 0; i < SW_COUNT(passed_on); i++)
        if (fnmatch(passed_on[i], name, 0) == 0)
            cli_words_add(variables, "%s", name);
}

static void add_mpiexec(const cli_hosts *hosts, cli_words *line)
{
    cli_words variables = {0};
    sw_environment_visit(add_if_passed_on, &variables);
    cli_mpiexec_words(hosts, &variables, line);
    line->lacks_memory |= variables.lacks_memory;
    cli_words_free(&variables);
}

void cli_launcher_add_hosts(const cli_hosts *hosts, bool by_rank, cli_words *line)
{
    char *list = NULL;
    size_t length = 0;
    FILE *text = open_memstream(&list, &length);
    SW_EACH (host, *hosts) {
        for (int i = 0; text && host->is_used && i < (by_rank ? host->n_ranks : 1); i++)
            fprintf(text, ",%s", host->name);
        if (text && host->is_used && !by_rank)
            fprintf(text, ":%d", host->n_ranks);
    }
    if (text && fclose(text) == 0)
        cli_words_add(line, "%s", list + 1);
    else
        line->lacks_memory = true;
    free(list);
}

void cli_launcher_prepare(void)
{
    sw_loan for_good[] = {
        /* Where PoCL is installed, hwloc would load all of LLVM into the launcher and its daemons. */
        {.name = "HWLOC_COMPONENTS", .value = "-opencl"},
        /* A job that has lost a rank can save nothing, so Open MPI need not wait before it kills the rest. */
        {.name = "OMPI_MCA_odls_base_sigkill_timeout", .value = "0"},
    };
    sw_environment_lend(for_good, SW_COUNT(for_good));
}

bool cli_launcher_leaves_files(void)
{
    return SW_MPI_IS_OPEN_MPI && !cli_is_in_allocation();
}

/* For a rank that was killed, MPICH gives the bare number of the signal, with which no rank of ours exits. */
int cli_launcher_status(int status)
{
    bool is_mpichs = !SW_MPI_IS_OPEN_MPI && !cli_is_in_allocation();
    return is_mpichs && status > SIGINT && status < SIGRTMIN ? 128 + status : status;
}

/* The path is read once, since the link changes if the program is rebuilt or upgraded during the job. */
sw_status cli_launcher_line(const cli_hosts *hosts, char *const *arguments, cli_words *line)
{
    static char program[PATH_MAX];
    if (!*program && readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return sw_fail(SW_ERR_IO, "cannot find this program's own path: %s", strerror(errno));
    if (cli_is_in_allocation())
        SW_TRY(cli_srun_words(hosts, line));
    else
        add_mpiexec(hosts, line);
    cli_words_add(line, "%s", program);
    cli_words_add_arguments(line, arguments);
    return line->lacks_memory ? sw_fail_memory("a command line") : SW_OK;
}

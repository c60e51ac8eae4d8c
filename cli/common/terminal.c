#include "cli/common/terminal.h"

#include "base/environment.h"
#include "cli/common/supervised.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

/* ---- Where a stream leads ---- */

static bool parent_is_mpirun(void)
{
    char path[64], name[32] = "";
    snprintf(path, sizeof path, "/proc/%d/comm", getppid());
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool named = fscanf(file, "%31[a-z]", name) == 1;
    fclose(file);
    return named &&
           (strcmp(name, "mpirun") == 0 || strcmp(name, "mpiexec") == 0 || strcmp(name, "prterun") == 0);
}

/* mpirun copies a pipe or a pseudo-terminal from each rank to its own stream, so that is the one to ask. */
static int open_parents_terminal(int stream)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getppid(), stream);
    struct stat theirs;
    if (stat(path, &theirs) != 0 || !S_ISCHR(theirs.st_mode))
        return -1;
    int descriptor = open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0 || isatty(descriptor))
        return descriptor;
    close(descriptor);
    return -1;
}

int cli_find_terminal(int stream)
{
    if (isatty(stream))
        return stream;
    struct stat ours;
    bool is_passed_on = fstat(stream, &ours) == 0 && S_ISFIFO(ours.st_mode) && parent_is_mpirun();
    return is_passed_on ? open_parents_terminal(stream) : -1;
}

bool cli_is_terminal(int stream)
{
    const cli_briefing *briefing = cli_supervisor_briefing();
    return !briefing ? isatty(stream) : stream == STDIN_FILENO ? briefing->is_typed : briefing->is_shown;
}

bool cli_output_may_reach_terminal(void)
{
    if (cli_supervisor_briefing())
        return cli_is_terminal(STDOUT_FILENO);
    struct stat ours;
    if (fstat(STDOUT_FILENO, &ours) == 0 && S_ISREG(ours.st_mode))
        return false;
    if (!parent_is_mpirun())
        return isatty(STDOUT_FILENO) || sw_environment_has_launcher() || sw_environment_slurm_tasks() > 0;
    int terminal = open_parents_terminal(STDOUT_FILENO);
    if (terminal >= 0)
        close(terminal);
    return terminal >= 0;
}

/* ---- What may be shown ---- */

cli_character cli_first_character(const char *text, size_t bytes)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)bytes, &code);
    if (length < 1)
        return (cli_character){-1, 1, false};
    bool turns_text = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return (cli_character){code, (size_t)length,
                           utf8proc_category(code) != UTF8PROC_CATEGORY_CC && !turns_text};
}

void cli_make_printable(char *text)
{
    char *kept = text;
    for (const char *at = text, *end = text + strlen(text); at < end;) {
        cli_character character = cli_first_character(at, (size_t)(end - at));
        size_t n_kept = character.is_printable ? character.bytes : 1;
        memmove(kept, character.is_printable ? at : "?", n_kept);
        kept += n_kept;
        at += character.bytes;
    }
    *kept = '\0';
}

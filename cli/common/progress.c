/* Standard error: messages, and below them a progress bar. The bar is redrawn with carriage returns and
 * spaces alone, so it suits any terminal. A rank that launch has started leaves the bar to launch. */
#include "base/clock.h"
#include "cli/common/print.h"
#include "cli/common/supervised.h"
#include "cli/common/terminal.h"

#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LINE_BYTES = 2048, USUAL_COLUMNS = 80, TEXT_COLUMNS = 68, LEAST_CELLS = 8, MOST_CELLS = 30 };

/* A process has one. */
static struct {
    bool is_known;
    int terminal; /* a descriptor of the one that shows standard error; negative if none does */
    bool has_utf8;
    int drawn_columns; /* of the bar that the cursor stands behind */
    double shown_s;
} screen = {.shown_s = -INFINITY};

/* ---- Finding the terminal ---- */

static bool locale_has_utf8(void)
{
    locale_t locale = newlocale(LC_CTYPE_MASK, "", NULL);
    if (!locale)
        return false;
    bool has_utf8 = strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    freelocale(locale);
    return has_utf8;
}

static bool on_terminal(void)
{
    if (!screen.is_known) {
        screen.is_known = true;
        screen.terminal = cli_find_terminal(STDERR_FILENO);
        screen.has_utf8 = screen.terminal >= 0 && locale_has_utf8();
    }
    return screen.terminal >= 0;
}

/* One less than it has, as a line that wraps cannot be redrawn. */
static int terminal_room(void)
{
    struct winsize size;
    return (ioctl(screen.terminal, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1;
}

/* ---- Writing ---- */

static void format_line(char *line, const char *format, va_list arguments)
{
    vsnprintf(line, LINE_BYTES, format, arguments);
    cli_make_printable(line);
}

void cli_say(const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    cli_pass_on_results();
    if (screen.drawn_columns > 0) {
        fprintf(stderr, "\r%*s\r", screen.drawn_columns, "");
        screen.drawn_columns = 0;
        screen.shown_s = -INFINITY;
    }
    fprintf(stderr, "%s\n", line);
}

void cli_prompt(const char *text)
{
    char line[LINE_BYTES];
    snprintf(line, sizeof line, "%s", text);
    cli_make_printable(line);
    if (cli_supervisor_briefing())
        cli_tell_supervisor(CLI_PROMPT, "%s", line);
    else
        fputs(line, stderr);
}

/* The length of the whole fields that fit, or else of what fits of the first. */
static int fitting_length(const char *text, int room)
{
    if ((int)strlen(text) <= room)
        return (int)strlen(text);
    for (int length = room; length > 0; length--)
        if (text[length] == ' ' && text[length + 1] == ' ')
            return length;
    return room;
}

static void draw_bar(double done, const char *text)
{
    int room = terminal_room(), n_cells = (int)fmin(fmax(room - TEXT_COLUMNS, LEAST_CELLS), MOST_CELLS);
    if (room < 4 * LEAST_CELLS)
        n_cells = 0;
    const char *full = screen.has_utf8 ? "█" : "#", *empty = screen.has_utf8 ? "░" : ".";
    char bar[MOST_CELLS * sizeof "█"] = "", *end = bar;
    for (int cell = 1; cell <= n_cells; cell++)
        end = stpcpy(end, cell <= done * n_cells ? full : empty);

    int gap = n_cells > 0 ? 2 : 0, length = fitting_length(text, room - n_cells - gap);
    int columns = n_cells + gap + length, stale = (int)fmax(fmin(screen.drawn_columns, room) - columns, 0);
    fprintf(stderr, "\r%s%*s%.*s%*s%s", bar, gap, "", length, text, stale, "", done >= 1 ? "\n" : "");
    screen.drawn_columns = done >= 1 ? 0 : columns;
}

void cli_progress(double done, const char *format, ...)
{
    double now_s = sw_now_s();
    if (done < 1 && now_s - screen.shown_s < (cli_supervisor_briefing() || on_terminal() ? 0.1 : 1))
        return;
    screen.shown_s = now_s;

    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    if (cli_supervisor_briefing())
        cli_tell_supervisor(CLI_PROGRESS, "%.17g %s", done, line);
    else if (on_terminal())
        draw_bar(done, line);
    else
        fprintf(stderr, "%s\n", line);
}

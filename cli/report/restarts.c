#include "cli/report/restarts.h"

#include "cli/common/terminal.h"
#include "cli/report/html.h"

#include <time.h>

enum { MOST_IN_BRIEFING = 32, MOST_IN_REPORT = 10000, CAUSE_BYTES = 300 };

static json_int_t time_ms(const json_t *restart)
{
    return json_integer_value(json_object_get(restart, "time_ms"));
}

static void append(json_t *restarts, json_t *restart, size_t most)
{
    json_array_append(restarts, restart);
    if (json_array_size(restarts) > most)
        json_array_remove(restarts, 0);
}

void cli_restarts_add(json_t *restarts, int64_t step, int n_ranks, const char *cause)
{
    char text[CAUSE_BYTES];
    snprintf(text, sizeof text, "%s", cause);
    cli_make_printable(text);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    json_t *restart =
        json_pack("{sI,sI,si,ss}", "time_ms", (json_int_t)now.tv_sec * 1000 + now.tv_nsec / 1000000, "step",
                  (json_int_t)step, "ranks", n_ranks, "cause", text);
    append(restarts, restart, MOST_IN_BRIEFING);
    json_decref(restart);
}

/* Both lists are in order, so one that is known is among the last. */
static bool is_known(const json_t *restarts, const json_t *restart)
{
    size_t n = json_array_size(restarts);
    for (size_t back = 1; back <= n && back <= MOST_IN_BRIEFING; back++)
        if (time_ms(json_array_get(restarts, n - back)) == time_ms(restart))
            return true;
    return false;
}

void cli_restarts_merge(json_t *restarts, const json_t *more)
{
    for (size_t i = 0; i < json_array_size(more); i++)
        if (!is_known(restarts, json_array_get(more, i)))
            append(restarts, json_array_get(more, i), MOST_IN_REPORT);
}

static void draw_row(FILE *out, json_t *restart)
{
    json_int_t step = 0;
    int n_ranks = 0;
    const char *cause = "";
    json_unpack(restart, "{sI,si,ss}", "step", &step, "ranks", &n_ranks, "cause", &cause);
    char date[64] = "";
    struct tm parts;
    if (localtime_r(&(time_t){time_ms(restart) / 1000}, &parts))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S", &parts);
    fprintf(out, "<tr><td>%s<td>After step %lld, ", date, step);
    cli_html_text(out, cause);
    fprintf(out, "<td class='number'>then %d rank%s\n", n_ranks, n_ranks == 1 ? "" : "s");
}

void cli_restarts_draw(FILE *out, const json_t *restarts)
{
    if (json_array_size(restarts) == 0)
        return;
    fputs("<section class='wide'><h2>Restarts</h2><table class='list'>\n", out);
    for (size_t i = 0; i < json_array_size(restarts); i++)
        draw_row(out, json_array_get(restarts, i));
    fputs("</table></section>\n", out);
}

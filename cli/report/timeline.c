#include "cli/report/timeline.h"

#include "base/error.h"
#include "base/numbers.h"
#include "cli/report/chart.h"
#include "cli/report/html.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { N_ROWS = CLI_TIMELINE_WORKERS + CLI_TIMELINE_KINDS };
enum { LEFT = 120, WIDTH = 960, ROW = 28, BAR = 22, AXIS = 22 }; /* a column is one unit wide */

/* ---- From tasks to cells ---- */

static void measure(void *user, const sw_task_time *task)
{
    cli_timeline *timeline = user;
    timeline->n_tasks++;
    timeline->span_s = fmax(timeline->span_s, task->end_s);
    if (task->worker >= timeline->n_workers)
        timeline->n_workers = task->worker + 1;
}

static int number_of_kind(cli_timeline *timeline, const char *name)
{
    int kind = 0;
    while (kind + 1 < CLI_TIMELINE_KINDS && timeline->kinds[kind] && strcmp(timeline->kinds[kind], name) != 0)
        kind++;
    if (!timeline->kinds[kind])
        timeline->kinds[kind] = name;
    return kind;
}

static void paint(void *user, const sw_task_time *task)
{
    cli_timeline *timeline = user;
    if (task->worker >= CLI_TIMELINE_WORKERS)
        return;
    int kind = number_of_kind(timeline, task->kind);
    struct cli_cell *row = timeline->cells[task->worker < 0 ? CLI_TIMELINE_WORKERS + kind : task->worker];
    double scale = CLI_TIMELINE_COLUMNS / timeline->span_s, start = task->start_s * scale,
           end = task->end_s * scale;
    for (int column = (int)start; column < end && column < CLI_TIMELINE_COLUMNS; column++) {
        float share = (float)(fmin(end, column + 1) - fmax(start, column));
        if (share > row[column].share)
            row[column] = (struct cli_cell){task->unit, kind, share};
    }
}

sw_status cli_timeline_take(cli_timeline *timeline, sw_trainer *trainer, sw_ticket ticket, int64_t step)
{
    timeline->step = step;
    SW_TRY(sw_trainer_timeline(trainer, ticket, measure, timeline));
    return timeline->span_s > 0 ? sw_trainer_timeline(trainer, ticket, paint, timeline) : SW_OK;
}

/* ---- From cells to SVG ---- */

static bool is_drawn(const cli_timeline *timeline, int row)
{
    if (row < CLI_TIMELINE_WORKERS)
        return row < timeline->n_workers;
    for (int column = 0; column < CLI_TIMELINE_COLUMNS; column++)
        if (timeline->cells[row][column].unit)
            return true;
    return false;
}

static void draw_row(FILE *out, const cli_timeline *timeline, int row, int y)
{
    fprintf(out, "<text x='%d' y='%d' text-anchor='end'>", LEFT - 10, y + BAR - 7);
    if (row < CLI_TIMELINE_WORKERS)
        fprintf(out, "worker %d", row);
    else
        fprintf(out, "%s &#8644;", timeline->kinds[row - CLI_TIMELINE_WORKERS]);
    fprintf(out, "</text><rect class='track' x='%d' y='%d' width='%d' height='%d'/>\n", LEFT, y,
            CLI_TIMELINE_COLUMNS, BAR);

    const struct cli_cell *cells = timeline->cells[row];
    for (int first = 0, end; first < CLI_TIMELINE_COLUMNS; first = end) {
        const struct cli_cell *cell = &cells[first];
        for (end = first + 1; end < CLI_TIMELINE_COLUMNS; end++)
            if (cells[end].unit != cell->unit || cells[end].kind != cell->kind)
                break;
        if (!cell->unit)
            continue;
        const char *kind = timeline->kinds[cell->kind];
        int width = end - first > 4 ? end - first - 1 : end - first; /* a gap tells one unit from the next */
        fprintf(out, "<rect class='task %s' x='%d' y='%d' width='%d' height='%d'><title>%s ", kind,
                LEFT + first, y, width, BAR, kind);
        cli_html_text(out, cell->unit);
        fputs("</title></rect>\n", out);
    }
}

static void draw_axis(FILE *out, double span_s, int y)
{
    double per_s = span_s < 2 ? 1e3 : 1, span = span_s * per_s, spacing = cli_tick_spacing(span, 8);
    for (int i = 0; i * spacing <= span; i++)
        fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%.4g %s</text>\n",
                LEFT + CLI_TIMELINE_COLUMNS * i * spacing / span, y, i * spacing, per_s > 1 ? "ms" : "s");
}

void cli_timeline_draw(FILE *out, const cli_timeline *timeline)
{
    if (timeline->span_s == 0)
        return;
    fputs("<section class='wide'><h2>Timeline of one step", out);
    for (int kind = 0; kind < CLI_TIMELINE_KINDS && timeline->kinds[kind]; kind++)
        fprintf(out, " <span class='key task %s'>%s</span>", timeline->kinds[kind], timeline->kinds[kind]);
    int n_rows = 0;
    for (int row = 0; row < N_ROWS; row++)
        n_rows += is_drawn(timeline, row);
    fprintf(out, "</h2>\n<svg role='img' viewBox='0 0 %d %d'>\n", WIDTH, n_rows * ROW + AXIS);
    for (int row = 0, place = 0; row < N_ROWS; row++)
        if (is_drawn(timeline, row))
            draw_row(out, timeline, row, ROW * place++);
    draw_axis(out, timeline->span_s, n_rows * ROW + AXIS - 8);
    fprintf(out, "</svg><p class='note'>The %s%" PRId64 " tasks of step %" PRId64 " on rank 0",
            timeline->n_tasks >= SW_TIMELINE_TASKS ? "last " : "", timeline->n_tasks, timeline->step);
    if (timeline->n_workers > CLI_TIMELINE_WORKERS)
        fprintf(out, ", with the first %d of its %d workers", CLI_TIMELINE_WORKERS, timeline->n_workers);
    fputs(". Rows marked &#8644; are collectives in flight, and the steps before and after overlap the ends. "
          "SHARDWEAVE_TRACE records every rank.</p></section>\n",
          out);
}

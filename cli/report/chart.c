#include "cli/report/chart.h"

#include "cli/common/print.h"

#include <inttypes.h>
#include <math.h>

/* In the units of the picture, which are about pixels. */
enum { WIDE = 960, NARROW = 460, TALL = 280, SHORT = 200, LEFT = 62, RIGHT = 18, TOP = 10, BOTTOM = 24 };

static struct cli_bin merged(struct cli_bin a, struct cli_bin b)
{
    if (a.n == 0 || b.n == 0)
        return a.n == 0 ? b : a;
    double n = a.n + b.n;
    return (struct cli_bin){n, a.step + (b.step - a.step) * b.n / n, a.mean + (b.mean - a.mean) * b.n / n,
                            fmin(a.least, b.least), fmax(a.most, b.most)};
}

void cli_series_add_bin(cli_series *series, struct cli_bin bin)
{
    struct cli_bin *bins = series->bins;
    int64_t n_before = (int64_t)bin.step - 1;
    for (; n_before >> series->n_halvings >= CLI_CHART_BINS; series->n_halvings++)
        for (int i = 0; i < CLI_CHART_BINS; i++)
            bins[i] = i < CLI_CHART_BINS / 2 ? merged(bins[2 * i], bins[2 * i + 1]) : (struct cli_bin){0};
    struct cli_bin *place = &bins[n_before >> series->n_halvings];
    *place = merged(*place, bin);
}

void cli_series_add(cli_series *series, int64_t step, double value)
{
    cli_series_add_bin(series, (struct cli_bin){fabs(value) < 1e100, (double)step, value, value, value});
}

/* Copies the bins that hold something, and returns their number. */
static int filled_bins(const cli_series *series, struct cli_bin *bins)
{
    int n = 0;
    for (int i = 0; series && i < CLI_CHART_BINS; i++)
        if (series->bins[i].n > 0)
            bins[n++] = series->bins[i];
    return n;
}

/* ---- Axes ---- */

typedef struct frame {
    int width, height;
    double n_steps;
    double low, high, spacing; /* of the values, or of their logarithms */
    bool is_logarithmic;
} frame;

double cli_tick_spacing(double span, int n)
{
    double power = pow(10, floor(log10(span / n))), rest = span / n / power;
    if (rest > 3.5)
        return power * (rest > 7.5 ? 10 : 5);
    return power * (rest > 1.5 ? 2 : 1);
}

/* Replaces the values by their logarithms, if they are positive and far enough apart. */
static bool take_logarithms(struct cli_bin *bins, int n)
{
    double least = INFINITY, low = INFINITY, high = 0;
    for (const struct cli_bin *bin = bins; bin < bins + n; bin++) {
        least = fmin(least, bin->least);
        low = fmin(low, bin->mean);
        high = fmax(high, bin->mean);
    }
    if (least <= 0 || high < 20 * low)
        return false;
    for (struct cli_bin *bin = bins; bin < bins + n; bin++)
        *bin = (struct cli_bin){bin->n, bin->step, log10(bin->mean), log10(bin->least), log10(bin->most)};
    return true;
}

static double value_of(const frame *f, double scaled)
{
    return f->is_logarithmic ? pow(10, scaled) : scaled;
}

/* All the means fit, and the band as far as it leaves them most of the room. */
static void fit_values(frame *f, const struct cli_bin *bins, int n, bool from_zero)
{
    struct cli_bin all = bins[0];
    double low = all.mean, high = all.mean;
    for (const struct cli_bin *bin = bins; bin < bins + n; bin++) {
        low = fmin(low, bin->mean);
        high = fmax(high, bin->mean);
        all.least = fmin(all.least, bin->least);
        all.most = fmax(all.most, bin->most);
    }
    double room = (high - (from_zero ? 0 : low)) / 4;
    low = from_zero ? 0 : fmax(all.least, low - room);
    high = fmin(all.most, high + room);
    if (high - low <= 1e-3 * high) { /* a flat line */
        low *= 0.99;
        high = high > 0 ? 1.01 * high : 1;
    }
    f->spacing = fmax(cli_tick_spacing(high - low, 4), f->is_logarithmic ? 1 : 0);
    f->low = floor(low / f->spacing) * f->spacing;
    f->high = ceil(high / f->spacing) * f->spacing;
}

static double x_of(const frame *f, double step)
{
    return LEFT + (f->width - LEFT - RIGHT) * step / f->n_steps;
}

static double y_of(const frame *f, double value)
{
    double share = (f->high - value) / (f->high - f->low);
    return TOP + (f->height - TOP - BOTTOM) * fmin(fmax(share, 0), 1);
}

static cli_word label(double value)
{
    cli_word word;
    snprintf(word.text, sizeof word.text, "%.5g", value);
    return value >= 1e4 && value < 1e15 ? cli_quantity(value) : word;
}

static void draw_axes(FILE *out, const frame *f)
{
    for (long i = 0; i <= lround((f->high - f->low) / f->spacing); i++) {
        double value = f->low + (double)i * f->spacing, y = y_of(f, value);
        fprintf(out,
                "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%s</text>\n",
                LEFT, y, f->width - RIGHT, LEFT - 8, y + 4, label(value_of(f, value)).text);
    }
    double spacing = fmax(1, cli_tick_spacing(f->n_steps, f->width / 100));
    for (int i = 0; i * spacing <= f->n_steps; i++)
        fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x_of(f, i * spacing),
                f->height - 6, i > 0 ? label(i * spacing).text : "step");
}

/* ---- Data ---- */

static void draw_band(FILE *out, const frame *f, const struct cli_bin *bins, int n)
{
    fputs("<polygon class='band' points='", out);
    for (int i = 0; i < n; i++)
        fprintf(out, "%.1f,%.1f ", x_of(f, bins[i].step), y_of(f, bins[i].most));
    for (int i = n; i-- > 0;)
        fprintf(out, "%.1f,%.1f ", x_of(f, bins[i].step), y_of(f, bins[i].least));
    fputs("'/>\n", out);
}

static void draw_means(FILE *out, const frame *f, const struct cli_bin *bins, int n, const char *style,
                       bool with_dots)
{
    fprintf(out, "<g class='%s'><polyline points='", style);
    for (int i = 0; i < n; i++)
        fprintf(out, "%.1f,%.1f ", x_of(f, bins[i].step), y_of(f, bins[i].mean));
    fputs("'/>\n", out);
    for (int i = 0; with_dots && i < n; i++)
        fprintf(out, "<circle cx='%.1f' cy='%.1f' r='3'><title>step %.0f: %.5g</title></circle>\n",
                x_of(f, bins[i].step), y_of(f, bins[i].mean), bins[i].step, value_of(f, bins[i].mean));
    fputs("</g>\n", out);
}

void cli_chart_draw(FILE *out, const cli_chart *chart, int64_t n_steps)
{
    enum { FEW = 10, MOST_DOTS = 50 };
    struct cli_bin bins[2 * CLI_CHART_BINS];
    int n_line = filled_bins(chart->line, bins), n_dots = filled_bins(chart->dots, bins + n_line);
    fprintf(out, "<section%s><h2>%s</h2>\n", chart->is_wide ? " class='wide'" : "", chart->title);
    if (n_line + n_dots == 0) {
        fputs("<p class='note'>No step had a finite value.</p></section>\n", out);
        return;
    }
    frame f = {chart->is_wide ? WIDE : NARROW, chart->is_wide ? TALL : SHORT, .n_steps = (double)n_steps};
    f.is_logarithmic = chart->has_spikes && take_logarithms(bins, n_line + n_dots);
    fit_values(&f, bins, n_line + n_dots, chart->from_zero && !f.is_logarithmic);
    fprintf(out, "<svg role='img' viewBox='0 0 %d %d'>\n", f.width, f.height);
    draw_axes(out, &f);
    bool has_band = n_line > 0 && chart->line->n_halvings > 0;
    if (has_band)
        draw_band(out, &f, bins, n_line);
    if (n_line > 0)
        draw_means(out, &f, bins, n_line, "line", n_line <= FEW);
    if (n_dots > 0)
        draw_means(out, &f, bins + n_line, n_dots, "dots", n_dots <= MOST_DOTS);
    fputs("</svg>", out);
    if (chart->is_wide && has_band)
        fprintf(out, "<p class='note'>Lines are means of %" PRId64 " steps, and bands their range.</p>",
                INT64_C(1) << chart->line->n_halvings);
    fputs("</section>\n", out);
}

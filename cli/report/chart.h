/* A number over the steps of a run, kept in constant memory and drawn as SVG. */
#ifndef SW_CLI_REPORT_CHART_H
#define SW_CLI_REPORT_CHART_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { CLI_CHART_BINS = 250 };

/* A zeroed one is empty. Whenever the steps outgrow the bins, neighbours merge. */
typedef struct cli_series {
    struct cli_bin {
        double n, step, mean, least, most;
    } bins[CLI_CHART_BINS];
    int n_halvings;
} cli_series;

/* `step` counts from 1. A value that is not finite is left out. */
void cli_series_add(cli_series *series, int64_t step, double value);

/* Takes up a bin of an earlier series. */
void cli_series_add_bin(cli_series *series, struct cli_bin bin);

typedef struct cli_chart {
    const char *title;      /* markup */
    const cli_series *line; /* the bins' means, in a band from their least to their most; may be NULL */
    const cli_series *dots; /* may be NULL */
    bool from_zero, is_wide;
    bool has_spikes; /* the scale turns logarithmic if they would flatten the rest */
} cli_chart;

void cli_chart_draw(FILE *out, const cli_chart *chart, int64_t n_steps);

/* The distance between about `n` round numbers over `span`: 1, 2 or 5 times a power of ten. */
double cli_tick_spacing(double span, int n);

#endif

#include "cli/train/drift.h"

#include "cli/common/print.h"

#include <math.h>

enum { WINDOW_STEPS = 20 };
static const double NOTICEABLE = 0.1;

/* Over shorter times, one hiccup of the system would pass for drift. */
static const double SHORTEST_WINDOW_S = 2;

static void judge_window(cli_drift *drift, const sw_context *context)
{
    double lag = drift->lag_s / drift->step_s;
    bool is_first = drift->n_windows++ == 0, is_worse = !is_first && lag > drift->usual_lag + NOTICEABLE;
    sw_rank_info info = {.size = sizeof info};
    if (is_worse && sw_context_describe_rank(context, drift->suspect, &info) == SW_OK)
        cli_say("warning: rank %d on %s has slowed down: others now wait for it %.0f%% of a step, where it "
                "was %.0f%%; resuming with --shares adaptive would move work off it",
                drift->suspect, info.host, 100 * lag, 100 * drift->usual_lag);
    if (is_first || is_worse || lag < drift->usual_lag - NOTICEABLE)
        drift->usual_lag = lag;
}

void cli_drift_watch(cli_drift *drift, const sw_context *context, const sw_step_result *result)
{
    drift->step_s += result->step_s;
    drift->lag_s += fmin(result->lag_s, result->step_s);
    if (drift->lead == 0)
        drift->suspect = result->slowest_rank;
    drift->lead += drift->suspect == result->slowest_rank ? 1 : -1;
    if (++drift->n_steps < WINDOW_STEPS || drift->step_s < SHORTEST_WINDOW_S)
        return;
    judge_window(drift, context);
    *drift = (cli_drift){.n_windows = drift->n_windows, .usual_lag = drift->usual_lag};
}

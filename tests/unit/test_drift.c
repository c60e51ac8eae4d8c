/* The command's warning about a rank that has slowed down, on made-up steps. Runs on three ranks. */
#include "tests/unit/fixture.h"

#include "cli/common/print.h"
#include "cli/train/drift.h"

#include <stdarg.h>

static int n_warnings;
static char warning[512];

void cli_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warning, sizeof warning, format, arguments);
    va_end(arguments);
    n_warnings++;
}

typedef struct watcher {
    sw_context *context;
    cli_drift drift;
} watcher;

/* Returns how many warnings they bring. In every fourth step, noise makes rank 0 the slowest. */
static int watch(watcher *w, int n_steps, double step_s, double lag_s, int slowest_rank)
{
    n_warnings = 0;
    for (int step = 0; step < n_steps; step++)
        cli_drift_watch(&w->drift, w->context,
                        &(sw_step_result){.step_s = step_s,
                                          .lag_s = lag_s,
                                          .slowest_rank = step % 4 == 3 ? 0 : slowest_rank});
    return n_warnings;
}

TEST(a_rank_that_slows_down_is_named_once_each_time)
{
    watcher w = {.context = context_with("SHARDWEAVE_WORKERS=1", false)};
    CU_ASSERT_EQUAL(watch(&w, 100, 1, 0.2, 1), 0); /* as it was from the start */
    CU_ASSERT_EQUAL(watch(&w, 100, 1, 0.25, 1), 0);
    CU_ASSERT_EQUAL(watch(&w, 100, 2, 1, 2), 1);
    CHECK(strstr(warning, "rank 2 on ") && strstr(warning, "50% of a step, where it was 20%"), "%s", warning);
    CU_ASSERT_EQUAL(watch(&w, 100, 1, 0, 2), 0);
    CU_ASSERT_EQUAL(watch(&w, 100, 1, 0.2, 1), 1);
    CHECK(strstr(warning, "rank 1 on "), "%s", warning);
    sw_context_destroy(w.context);
}

TEST(a_hiccup_is_not_drift)
{
    watcher w = {.context = context_with("SHARDWEAVE_WORKERS=1", false)};
    CU_ASSERT_EQUAL(watch(&w, 100, 1, 0, 1), 0);
    watch(&w, 1, 30, 0, 1);
    CU_ASSERT_EQUAL(watch(&w, 1, 1, 29, 1) + watch(&w, 98, 1, 0, 1), 0); /* a lag is reported late */
    CU_ASSERT_EQUAL(watch(&w, 40, 0.002, 0.001, 1) + watch(&w, 2000, 0.001, 0, 1), 0);
    sw_context_destroy(w.context);
}

#include "mesh/weights.h"

#include "base/text.h"

#include <stdio.h>

enum { SHORTEST_RUN = 5 };

static bool parse_run(const char *text, size_t length, double *weight, int64_t *count)
{
    char item[64], *times = item;
    if (length >= sizeof item)
        return false;
    snprintf(item, sizeof item, "%.*s", (int)length, text);
    *count = 1;
    return sw_parse_real(strsep(&times, "x"), weight) && *weight >= 0 &&
           (!times || (sw_parse_count(times, count) && *count >= 1 && *count <= INT32_MAX));
}

int64_t sw_weights_parse(const char *text, double *weights, int64_t capacity)
{
    for (int64_t n = 0, count;; text++) {
        size_t length = strcspn(text, ",");
        double weight;
        if (!parse_run(text, length, &weight, &count))
            return -1;
        for (int64_t i = n; i < sw_min(n + count, capacity); i++)
            weights[i] = weight;
        n += count;
        text += length;
        if (!*text)
            return n;
    }
}

void sw_weights_describe(const double *weights, int n, char *text, size_t capacity)
{
    if (!weights)
        sw_append(text, capacity, "equal");
    for (int i = 0, run; weights && i < n; i += run) {
        for (run = 1; i + run < n && weights[i + run] == weights[i];)
            run++;
        run = run < SHORTEST_RUN ? 1 : run;
        sw_append(text, capacity, "%s%.15g", i ? "," : "", weights[i]);
        if (run > 1)
            sw_append(text, capacity, "x%d", run);
    }
}

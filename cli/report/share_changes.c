#include "cli/report/share_changes.h"

#include "base/text.h"
#include "cli/report/html.h"

#include <string.h>

enum { MOST_CHANGES = 100, SHORTEST_RUN = 5 };

cli_shares_text cli_show_shares(const cli_step *step)
{
    cli_shares_text shown = {""};
    for (size_t i = 0, run; i < step->n_shares; i += run) {
        for (run = 1; i + run < step->n_shares && step->shares[i + run] == step->shares[i];)
            run++;
        run = run < SHORTEST_RUN ? 1 : run;
        sw_append(shown.text, sizeof shown.text, "%s%.*f", i ? "," : "",
                  step->shares[i] == (double)(int64_t)step->shares[i] ? 0 : 2, step->shares[i]);
        if (run > 1)
            sw_append(shown.text, sizeof shown.text, "x%zu", run);
    }
    if (strlen(shown.text) == sizeof shown.text - 1)
        memcpy(shown.text + sizeof shown.text - sizeof "...", "...", sizeof "...");
    return shown;
}

static const char *shares_of(const json_t *change)
{
    const char *text = json_string_value(json_object_get(change, "shares"));
    return text ? text : "";
}

void cli_share_changes_add(json_t *changes, const cli_step *step)
{
    cli_shares_text shares = cli_show_shares(step);
    const json_t *latest = json_array_get(changes, json_array_size(changes) - 1);
    if (step->n_shares == 0 || strcmp(shares_of(latest), shares.text) == 0)
        return;
    json_array_append_new(changes,
                          json_pack("{sI,ss}", "step", (json_int_t)step->number, "shares", shares.text));
    if (json_array_size(changes) > MOST_CHANGES)
        json_array_remove(changes, 0);
}

void cli_share_changes_draw(FILE *out, const json_t *changes)
{
    if (json_array_size(changes) == 0)
        return;
    fputs("<section class='wide'><h2>Shares of the batch</h2><table class='list'>\n", out);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        fprintf(out, "<tr><td>From step %lld<td>", json_integer_value(json_object_get(change, "step")));
        cli_html_text(out, shares_of(change));
        fputc('\n', out);
    }
    fputs("</table>", out);
    if (json_array_size(changes) >= MOST_CHANGES)
        fputs("<p class='note'>These are the latest changes. --metrics has the shares of every step.</p>",
              out);
    fputs("</section>\n", out);
}

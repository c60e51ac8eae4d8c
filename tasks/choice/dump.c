#include "tasks/choice/dump.h"

#include "base/text.h"

#include <stdlib.h>

sw_status sw_find_pass(const char *name, sw_planner_pass *pass)
{
    char names[128] = "";
    for (*pass = 0; *pass < SW_N_PASSES; ++*pass) {
        if (strcmp(name, sw_pass_names[*pass]) == 0)
            return SW_OK;
        const char *joint = *pass == 0 ? "" : *pass + 1 < SW_N_PASSES ? ", " : " and ";
        sw_append(names, sizeof names, "%s%s", joint, sw_pass_names[*pass]);
    }
    return sw_fail(SW_ERR_SETTING, "the planner has no pass '%.60s'; its passes are %s", name, names);
}

sw_status sw_dump_lines(const sw_job *job, sw_choice choice, const sw_dump_request *request)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return sw_fail_memory("the printout");
    sw_status status = sw_plan_dump(job, request->rank, choice, request->pass, out);
    bool is_whole = !ferror(out);
    is_whole &= fclose(out) == 0;
    if (status == SW_OK && !is_whole)
        status = sw_fail_memory("the printout");

    /* If a pass has a fault, what it made is the best clue, so the lines go out after a failure too. */
    for (char *rest = is_whole ? text : NULL; rest && *rest;)
        request->visit(request->user, strsep(&rest, "\n"));
    free(text);
    return status;
}

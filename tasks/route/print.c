/* The printout of the Route pass. */
#include "tasks/route/route.h"

static void print_round(const sw_routed *routed, const sw_message_round *round, FILE *out)
{
    long long level = round->id / SW_MOST_ROUNDS_A_LEVEL;
    fprintf(out, "  %s of %s: collective %lld, round %lld%s\n", sw_task_kind_name(round->kind),
            sw_unit_name(routed->work.job, round->unit), level / SW_N_LEVELS,
            (long long)(round->id % SW_MOST_ROUNDS_A_LEVEL),
            level % SW_N_LEVELS == SW_WITHIN_HOST ? " within the host" : "");
    for (int64_t m = round->messages.begin; m < round->messages.end; m++)
        sw_message_print(&routed->messages.at[m], out);
}

void sw_routed_print(const sw_routed *routed, sw_routine routine, FILE *out)
{
    fputs("# rounds of messages, and the calls that add up what arrives; a reduce-scatter counts its rounds "
          "down\n",
          out);
    sw_range items = sw_items_of(&routed->work, routine);
    for (int64_t i = items.begin; i < items.end; i++) {
        sw_work_item item = routed->work.items.at[i];
        if (item.kind == SW_WORK_ROUND)
            print_round(routed, &routed->rounds.at[item.index], out);
        else if (item.kind != SW_WORK_CALL ||
                 routed->work.calls.at[item.index].codelet == &sw_sum_pieces_codelet)
            sw_item_print(&routed->work, item, out);
    }
}

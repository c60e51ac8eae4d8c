/* The printout of the Route pass. */
#include "tasks/route/route.h"

static void print_round(const sw_printer *p, const sw_routed *routed, const sw_message_round *round)
{
    long long level = round->id / SW_MOST_ROUNDS_A_LEVEL;
    fputs("  ", p->out);
    sw_purpose_print(p, round->kind, sw_unit_name(p->job, round->unit));
    fprintf(p->out, ": collective %lld, round %lld%s\n", level / SW_N_LEVELS,
            (long long)(round->id % SW_MOST_ROUNDS_A_LEVEL),
            level % SW_N_LEVELS == SW_WITHIN_HOST ? " within the host" : "");
    sw_messages_print(p, routed->messages.at, round->messages);
}

void sw_routed_print(const sw_printer *p, const sw_routed *routed, sw_routine routine)
{
    fputs("# Rounds of messages that start together, and the calls that add up what arrives.\n"
          "# A reduce-scatter takes an all-gather's rounds in reverse, so its round 0 comes last.\n",
          p->out);
    sw_notation_print(p);
    sw_range items = sw_items_of(&routed->work, routine);
    for (int64_t i = items.begin; i < items.end; i++) {
        sw_work_item item = routed->work.items.at[i];
        if (item.kind == SW_WORK_ROUND)
            print_round(p, routed, &routed->rounds.at[item.index]);
        else if (item.kind != SW_WORK_CALL ||
                 routed->work.calls.at[item.index].codelet == &sw_sum_pieces_codelet)
            sw_item_print(p, &routed->work, item);
    }
}

/* The first step of the Place pass gives each parameter its storage descriptor. */
#ifndef SW_TASKS_PLACE_STORAGE_H
#define SW_TASKS_PLACE_STORAGE_H

#include "tasks/place/place.h"

/* How a program uses a parameter. */
typedef struct sw_usage {
    bool has_gradient;
    bool is_read_whole, is_looked_up;
    bool has_unbatched_ids;
    bool is_shared;          /* An op of another unit uses it. */
    int64_t ids_in_a_sample; /* The most that one look-up has. */

    /* Its size and its rows if the parts along "tensor" were equal. All ranks agree on these. */
    int64_t even_elements, even_rows;
} sw_usage;

/* Fills in a zeroed usage for each of the graph's parameters. */
void sw_find_usages(const sw_job *job, const sw_graph *graph, const sw_program *program, sw_usage *usages);

sw_storage sw_choose_storage(const sw_job *job, const sw_choice *choice, const sw_process_group *groups,
                             const sw_value *parameter, const sw_usage *usage);

bool sw_storage_equal(const sw_storage *a, const sw_storage *b);

#endif

#include "tasks/place/storage.h"

/* An owner needs buffers for the ids and the rows of every other owner. */
enum { MOST_OWNERS_THAT_LOOK_UP = 64 };

static void find_even_sizes(const sw_job *job, const sw_value *parameter, sw_usage *usage)
{
    int64_t size = sw_value_n_elements(parameter), rows = sw_value_rows(parameter);
    bool is_divided = job->divided[parameter->ordinal];
    usage->even_elements = is_divided ? parameter->even_elements : size;
    usage->even_rows = is_divided && parameter->split.axis == 0 ? usage->even_elements / (size / rows) : rows;
}

void sw_find_usages(const sw_job *job, const sw_graph *graph, const sw_program *program, sw_usage *usages)
{
    SW_EACH (parameter, graph->parameters)
        find_even_sizes(job, *parameter, &usages[(*parameter)->ordinal]);
    SW_EACH (op, program->ops)
        SW_EACH_OPERAND (operand, op) {
            sw_tensor_type type = sw_type_of(program, operand->tensor);
            if (type.role != SW_WEIGHT && type.role != SW_GRADIENT)
                continue;
            sw_usage *usage = &usages[type.parameter];
            usage->has_gradient |= type.role == SW_GRADIENT;
            usage->is_shared |= op->origin.unit != graph->parameters.at[type.parameter]->unit;
            if (op->codelet->flags & SW_INDEXED && operand == op->operands) {
                usage->is_looked_up = true;
                usage->has_unbatched_ids |= sw_type_of(program, op->operands[1].tensor).role != SW_BATCHED;
                usage->ids_in_a_sample = sw_max(usage->ids_in_a_sample, op->positions);
            } else {
                usage->is_read_whole |= type.role == SW_WEIGHT;
            }
        }
}

/* A table crosses the link between two hosts once, but a row crosses it once for each owner beyond it. */
static int64_t cost_of_a_row(const sw_job *job, int n_owners)
{
    int64_t ranks_a_host = sw_ceil_div(sw_grid_n_ranks(&job->grid), sw_grid_n_hosts(&job->grid));
    return (int64_t)n_owners * sw_job_n_parts(job) > ranks_a_host ? 2 * ranks_a_host : 2;
}

/* A token embedding is needed first in a step and has its gradient last, when nothing could hide moving the
 * whole of it. So while the batch is small against the table, only the rows that it names travel. */
static bool rows_cost_less_than_table(const sw_job *job, const sw_choice *choice, int n_owners,
                                      const sw_usage *usage)
{
    if (!usage->is_looked_up || usage->has_unbatched_ids || job->has_collectives || n_owners == 1 ||
        n_owners > MOST_OWNERS_THAT_LOOK_UP)
        return false;
    int64_t most_samples = sw_job_packs(job)
                               ? choice->micro_batch
                               : sw_ceil_div(sw_job_most_samples(job), sw_job_n_micro_batches(job, choice));
    return cost_of_a_row(job, n_owners) * most_samples * usage->ids_in_a_sample * n_owners <=
           usage->even_rows;
}

sw_storage sw_choose_storage(const sw_job *job, const sw_choice *choice, const sw_process_group *groups,
                             const sw_value *parameter, const sw_usage *usage)
{
    sw_dims sharded = job->sharded_over[parameter->ordinal];
    sw_dims copied = job->divided[parameter->ordinal] ? job->batch_dims : sw_grid_all_dims(&job->grid);
    sw_storage storage = {.owners = &groups[sharded],
                          .replicas = &groups[copied & ~sharded],
                          .master_type = SW_F32,
                          .gathered_type = job->compute_type,
                          .wire_type = job->wire,
                          .is_trainable = usage->has_gradient,
                          .is_offloaded = job->offloads};
    storage.is_looked_up_at_owners =
        rows_cost_less_than_table(job, choice, storage.owners->peers.size, usage);
    if (usage->is_read_whole || (usage->is_looked_up && !storage.is_looked_up_at_owners))
        storage.residence = parameter->unit < choice->reshard ? SW_RESHARDED : SW_STAYS_GATHERED;
    return storage;
}

bool sw_storage_equal(const sw_storage *a, const sw_storage *b)
{
    return a->owners == b->owners && a->replicas == b->replicas && a->master_type == b->master_type &&
           a->gathered_type == b->gathered_type && a->wire_type == b->wire_type &&
           a->residence == b->residence && a->is_trainable == b->is_trainable &&
           a->is_offloaded == b->is_offloaded && a->is_looked_up_at_owners == b->is_looked_up_at_owners;
}

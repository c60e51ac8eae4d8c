/* Before any collective of a step, the ranks make sure that they were given the same job. Each writes its job
 * as lines of words, so the first line that differs from rank 0's explains itself. */
#include "tasks/trainer/trainer.h"

#include "base/random.h"
#include "tasks/graph/collectives.h"

#include <stdio.h>
#include <stdlib.h>

static void describe_options(const sw_job *job, FILE *text)
{
    fprintf(text, "%s\n", job->training ? "a trainer that trains" : "a forward_only trainer");
    fprintf(text, "a batch of %lld\n", (long long)job->batch);
    fprintf(text, job->micro_batch == SW_AUTO ? "no micro-batch\n" : "a micro-batch of %lld\n",
            (long long)job->micro_batch);
    const sw_packing *packing = &job->packing;
    if (sw_job_packs(job))
        fprintf(text,
                "samples of up to %lld of %lld positions, packed %lld at a time, %.15g long on average\n",
                (long long)packing->longest, (long long)job->graph->packed_length,
                (long long)packing->most_samples, packing->mean_length);
    fprintf(text, "the precision %s\n", job->compute_type == SW_BF16 ? "bf16" : "fp32");
    fprintf(text, "the seed %llu\n", (unsigned long long)job->seed);
    fprintf(text, "a clip norm of %.15g\n", job->clip_norm);
    fprintf(text, "a clip value of %.15g\n", job->clip_value);
    char mesh[SW_LINE_BYTES] = "";
    sw_grid_describe(&job->grid, sw_grid_all_dims(&job->grid), mesh, sizeof mesh);
    fprintf(text, "the mesh %s\n", job->mesh_is_open ? "left to the planner" : mesh);
    fprintf(text, "%s shares\n", job->wants_adaptive_shares ? "adaptive" : "fixed");
    for (int rank = 0; rank < sw_grid_n_ranks(&job->grid); rank++)
        fprintf(text, "a share of %lld samples for rank %d\n",
                (long long)sw_length(sw_job_samples(job, rank)), rank);
    for (const sw_parameter_group *group = job->groups; group < job->groups + job->n_groups; group++) {
        const sw_optimizer_kind *kind = group->optimizer.kind;
        fprintf(text, "the optimizer %s\n", kind->name);
        for (size_t i = 0; i < SW_MAX_OPTIONS && kind->options[i].key; i++)
            fprintf(text, "%s's %s=%.15g\n", kind->name, kind->options[i].key, group->optimizer.options[i]);
    }
}

static void describe_value(const sw_job *job, const sw_value *value, FILE *text)
{
    static const char *const kinds[] = {
        [SW_INPUT] = "input", [SW_PARAMETER] = "parameter", [SW_RESULT] = "operation"};
    fprintf(text, "the %s%s '%s' %s", value->frozen ? "frozen " : "", kinds[value->kind],
            sw_value_name(value), sw_shape_show(value->signature.shape).text);
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        if (value->in[i])
            fprintf(text, "%s '%s'", i ? "," : " of", sw_value_name(value->in[i]));
    fprintf(text, " in unit '%s'\n", job->graph->units.at[value->unit]);
    if (value->kind == SW_PARAMETER)
        fprintf(text,
                "'%s' sharded over the dimensions %#x, in group %zu, with initialiser %d (%.15g, %.15g, "
                "%.15g, %.15g, fan %d)\n",
                sw_value_name(value), job->sharded_over[value->ordinal],
                job->memberships[value->ordinal].group, (int)value->init.kind, value->init.a, value->init.b,
                value->init.low, value->init.high, (int)value->init.fan);
    if (value->split.groups)
        fprintf(text, "'%s' split along axis %d in %lld groups of %lld\n", sw_value_name(value),
                value->split.axis, (long long)value->split.groups, (long long)value->split.granule);
    if (value->kind == SW_RESULT && value->node.op->describe) {
        fprintf(text, "'%s' with ", sw_value_name(value));
        value->node.op->describe(&value->node, text);
        fputc('\n', text);
    }
}

/* Between its collectives, such a graph is each rank's own business. */
static void describe_collective(const sw_job *job, const sw_value *value, FILE *text)
{
    if (value->node.op != &sw_exchange_op)
        return;
    fputs(value->signature.batched ? "a batched " : "an unbatched ", text);
    value->node.op->describe(&value->node, text);
    fprintf(text, " in unit '%s'\n", job->graph->units.at[value->unit]);
}

/* Where the graph has collectives, the ranks may come to a term in different ways. */
static void describe_loss(const sw_job *job, FILE *text)
{
    const sw_loss *loss = &job->graph->loss;
    for (const sw_term *term = loss->terms; term < loss->terms + loss->n_terms; term++) {
        fprintf(text, "a term of the loss with the weight %.15g", term->weight);
        if (!job->has_collectives)
            fprintf(text, ", the mean of '%s'%s", sw_value_name(term->value),
                    term->targets ? " at its targets" : "");
        fputc('\n', text);
    }
    fprintf(text, "a loss of %d terms and the constant %.15g\n", loss->n_terms, loss->constant);
}

static char *describe(const sw_job *job, size_t *bytes)
{
    char *lines = NULL;
    FILE *text = open_memstream(&lines, bytes);
    if (!text)
        return NULL;
    describe_options(job, text);
    SW_EACH (unit, job->graph->units)
        fprintf(text, "'%s'\n", *unit);
    fputs("no more units\n", text);
    SW_EACH (value, job->graph->values)
        (job->has_collectives && (*value)->kind == SW_RESULT ? describe_collective
                                                             : describe_value)(job, *value, text);
    fputs("the end of the graph\n", text);
    describe_loss(job, text);
    if (ferror(text) | fclose(text)) {
        free(lines);
        return NULL;
    }
    return lines;
}

static sw_status find_difference(int rank, const char *ours, const char *theirs)
{
    size_t line = 0;
    for (size_t at = 0; ours[at] == theirs[at]; at++) {
        if (!ours[at])
            return SW_OK;
        line = ours[at] == '\n' ? at + 1 : line;
    }
    return sw_fail(
        SW_ERR_MISMATCH, "rank %d has %.*s where rank 0 has %.*s; every rank must be given the same job",
        rank, (int)strcspn(ours + line, "\n"), ours + line, (int)strcspn(theirs + line, "\n"), theirs + line);
}

sw_status sw_compare_jobs(sw_context *context, const sw_job *job)
{
    if (context->n_ranks == 1)
        return SW_OK;
    size_t bytes = 0;
    char *ours = describe(job, &bytes), *theirs = NULL;
    sw_status status = sw_broadcast(context, &bytes, sizeof bytes);
    if (status == SW_OK) {
        theirs = ours && context->rank == 0 ? strdup(ours) : calloc(bytes + 1, 1);
        status = sw_agree(context, ours && theirs ? SW_OK : sw_fail_memory("comparing the ranks' jobs"));
    }
    if (status == SW_OK && ours && theirs && (status = sw_broadcast(context, theirs, bytes)) == SW_OK)
        status = find_difference(context->rank, ours, theirs);
    free(ours);
    free(theirs);
    return status;
}

/* Each message counts for a hash of its two ranks, its place among theirs, its size and its kind of task: up
 * at the sender and down at the receiver. Over the job the counts cancel if the messages pair up. */
static uint64_t balance_of(const sw_plan *plan, int rank, uint64_t (*n_seen)[2])
{
    uint64_t balance = 0;
    SW_EACH (task, plan->tasks)
        for (size_t i = 0; i < task->task.n_messages; i++) {
            const sw_message *m = &task->task.messages[i];
            uint64_t hash = sw_random((uint64_t)(m->send ? rank : m->peer), task->task.kind);
            hash =
                sw_random(sw_random(hash, (uint64_t)(m->send ? m->peer : rank)), n_seen[m->peer][m->send]++);
            hash = sw_random(hash, (uint64_t)m->bytes);
            balance += m->send ? hash : -hash;
        }
    return balance;
}

sw_status sw_compare_plans(sw_context *context, const sw_plan *plan)
{
    uint64_t(*n_seen)[2] = calloc((size_t)context->n_ranks, sizeof *n_seen), total = 0;
    uint64_t *balances = calloc((size_t)context->n_ranks, sizeof *balances);
    sw_status status =
        sw_agree(context, n_seen && balances ? SW_OK : sw_fail_memory("comparing the ranks' plans"));
    if (status == SW_OK && n_seen && balances) {
        uint64_t own = balance_of(plan, context->rank, n_seen);
        status = sw_context_break(context,
                                  sw_transport_all_gather(context->transport, &own, sizeof own, balances));
        for (int rank = 0; rank < context->n_ranks; rank++)
            total += balances[rank];
    }
    free(n_seen);
    free(balances);
    if (status != SW_OK || total == 0)
        return status;
    return sw_fail(SW_ERR_MISMATCH,
                   "the ranks' plans do not send what the others expect; the loss must reach the same "
                   "parameters and collectives on every rank, in the same order");
}

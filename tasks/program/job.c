#include "tasks/program/job.h"

#include <shardweave/custom.h>

#include <shardweave/checkpoint.h>

#include "base/text.h"
#include "codelets/ops/ops.h"
#include "mesh/weights.h"
#include "tasks/graph/collectives.h"
#include "tasks/graph/units.h"
#include "tasks/program/packing.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

/* A CPU rank cuts its own work in the same way whether or not others have accelerators. */
#define CPU_GRAIN .tile_rows = 512, .slice_flops = 24 << 20, .long_sequence = 1024

const sw_grain sw_default_grain = {.slab_elements = 4 << 20,
                                   .bucket_elements = 1 << 20,
                                   .logit_elements = 32 << 20,
                                   CPU_GRAIN,
                                   .message_bytes = 1024,
                                   .round_messages = 6};

/* No table is cut into slabs, so one product gives all the logits of a row. A flat parameter holds a whole
 * block of a model of a billion parameters, which makes for few launches and few, large collectives. A
 * round is dear, since the host starts each, whereas NCCL starts all the messages of one in a single kernel.
 */
const sw_grain sw_accelerator_grain = {.slab_elements = INT64_C(1) << 60,
                                       .bucket_elements = 64 << 20,
                                       .logit_elements = 32 << 20,
                                       CPU_GRAIN,
                                       .message_bytes = 1024,
                                       .round_messages = 32,
                                       .is_for_accelerators = true};

static sw_status check_sizes(const sw_graph *graph, const sw_trainer_options *options)
{
    if (options->batch < 1 || options->micro_batch < 0)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the batch is %lld and the micro-batch %lld; the batch must be at least 1",
                       (long long)options->batch, (long long)options->micro_batch);
    if (options->tiles < 0 || options->tiles > SW_MOST_TILES)
        return sw_fail(SW_ERR_ARGUMENT, "tiles is %lld, but must be from 0 to 1024",
                       (long long)options->tiles);
    SW_EACH (value, graph->values) {
        int64_t elements;
        if ((*value)->signature.batched &&
            (!sw_checked_mul(options->batch, sw_value_n_elements(*value), &elements) ||
             !sw_checked_mul(elements, sw_max(graph->packed_length, 1), &elements) || elements >> 50))
            return sw_fail(SW_ERR_SHAPE, "a batch of %lld gives '%s' more than 2^50 elements",
                           (long long)options->batch, sw_value_name(*value));
    }
    return SW_OK;
}

static bool is_in(const sw_group *group, const sw_value *parameter)
{
    return parameter->signature.shape.n_dims >= group->min_dims &&
           (!group->pattern || fnmatch(group->pattern, parameter->signature.name, 0) == 0);
}

static void let_stand_in(const sw_job *job, sw_membership *membership)
{
    membership->stands_in = job->groups[membership->group].optimizer.kind->stand_in != NULL;
    if (membership->stands_in)
        membership->optimizer = &job->groups[membership->group].stand_in;
}

/* Returns the weight of the linear layer that makes a cross-entropy's logits, or NULL. Operations of one
 * input, such as a scaling, may come between the two. */
static const sw_value *head_of(const sw_value *loss)
{
    const sw_value *logits = loss->in[0];
    while (logits->kind == SW_RESULT && logits->node.op->n_inputs == 1)
        logits = logits->in[0];
    return logits->node.op == &sw_linear_op && logits->in[1]->kind == SW_PARAMETER ? logits->in[1] : NULL;
}

static void choose_memberships(sw_job *job, const sw_group *groups, const sw_checkpoint *resumes)
{
    SW_EACH (each, job->graph->parameters) {
        size_t group = 0;
        while (group + 1 < job->n_groups && !is_in(&groups[group], *each))
            group++;
        sw_membership *membership = &job->memberships[(*each)->ordinal];
        *membership =
            (sw_membership){&job->groups[group].optimizer, group, .shape = (*each)->signature.shape};
        if (membership->shape.n_dims != 2)
            let_stand_in(job, membership);
    }
    SW_EACH (value, job->graph->values) {
        if ((*value)->node.op == &sw_embedding_op && (*value)->in[0]->kind == SW_PARAMETER)
            let_stand_in(job, &job->memberships[(*value)->in[0]->ordinal]);
        /* Release 0.1.0 gave the head to Muon. A run that has Muon's state for it goes on that way. */
        const sw_value *head = (*value)->node.op == &sw_cross_entropy_op ? head_of(*value) : NULL;
        if (head && !sw_checkpoint_has(resumes, sw_value_name(head), "momentum_buffer", NULL))
            let_stand_in(job, &job->memberships[head->ordinal]);
    }
}

static sw_status make_groups(sw_job *job, const sw_trainer_options *options)
{
    size_t n_groups = options->n_groups;
    if (n_groups && (!options->groups || n_groups > INT32_MAX))
        return sw_fail(SW_ERR_ARGUMENT, "n_groups is %zu, but that many groups are not there", n_groups);
    job->n_groups = n_groups + 1;
    job->groups = calloc(job->n_groups, sizeof *job->groups);
    job->memberships = calloc(job->graph->parameters.n + 1, sizeof *job->memberships);
    if (!job->groups || !job->memberships)
        return sw_fail_memory("the optimizer's groups");
    sw_parameter_group *rest = &job->groups[n_groups];
    SW_TRY(sw_optimizer_parse(options->optimizer ? options->optimizer : "adamw", NULL, &rest->optimizer));
    for (size_t g = 0; g < n_groups; g++) {
        const char *changes = options->groups[g].settings;
        SW_TRY(sw_optimizer_parse(changes ? changes : "", &rest->optimizer, &job->groups[g].optimizer));
    }
    for (sw_parameter_group *group = job->groups; group <= rest; group++)
        group->stand_in = sw_optimizer_stand_in(&group->optimizer);
    choose_memberships(job, options->groups, options->resumes);
    return SW_OK;
}

void sw_job_set_precision(sw_job *job, bool bf16)
{
    job->compute_type = bf16 ? SW_BF16 : SW_F32;
    job->wire = job->config->wire == SW_AUTO   ? job->compute_type
                : job->config->wire == SW_BF16 ? SW_BF16
                                               : SW_F32;
}

void sw_job_set_grain(sw_job *job, bool any_rank_has_accelerator)
{
    job->grain = any_rank_has_accelerator ? sw_accelerator_grain : sw_default_grain;
}

static sw_status find_grid(sw_job *job, const sw_mesh *mesh, sw_grid world)
{
    int n_ranks = sw_grid_n_ranks(&world);
    if (mesh && sw_mesh_size(mesh, NULL) != n_ranks)
        return sw_fail(SW_ERR_ARGUMENT, "the trainer's mesh has %d ranks, but must have all %d of the job",
                       sw_mesh_size(mesh, NULL), n_ranks);
    if (mesh && sw_mesh_is_flat(mesh))
        return sw_fail(SW_ERR_ARGUMENT, "the trainer's mesh is flattened; give the one that it was made of");
    job->grid = mesh ? mesh->grid : world;
    job->mesh_is_open = !mesh && strcmp(job->config->mesh, "auto") == 0;
    if (!mesh && !job->mesh_is_open)
        SW_TRY(sw_grid_parse_roles(job->config->mesh, n_ranks, &job->grid));
    job->grid.order = world.order;
    return SW_OK;
}

static sw_status place_on_mesh(sw_job *job, const sw_trainer_options *options, sw_grid world)
{
    job->sharded_over = calloc(job->graph->parameters.n + 1, sizeof *job->sharded_over);
    job->divided = calloc(job->graph->parameters.n + 1, sizeof *job->divided);
    if (!job->sharded_over || !job->divided)
        return sw_fail_memory("the parameters' placements");
    SW_TRY(find_grid(job, options->mesh, world));
    SW_TRY(sw_job_take_tiles(job, options));
    SW_TRY(sw_job_arrange(job, job->grid));
    SW_TRY(sw_job_take_weights(job, options));
    return sw_job_arrange(job, job->grid);
}

static sw_status find_collectives(sw_job *job)
{
    SW_EACH (each, job->graph->values) {
        if ((*each)->node.op != &sw_exchange_op)
            continue;
        const sw_exchange *exchange = sw_exchange_of((*each)->node.attributes);
        if (sw_job_packs(job))
            return sw_fail(SW_ERR_UNSUPPORTED, "a packed graph cannot have collectives, such as the %s '%s'",
                           exchange->name, sw_value_name(*each));
        if (sw_job_adapts(job))
            return sw_fail(SW_ERR_UNSUPPORTED,
                           "the shares cannot be adaptive in a graph with collectives, such as the %s '%s'; "
                           "set SHARDWEAVE_SHARES to equal, auto or a list",
                           exchange->name, sw_value_name(*each));
        job->has_collectives = true;
        job->mesh_is_open = false;
        if (!sw_grid_equal(&exchange->over.grid, &job->grid))
            return sw_fail(
                SW_ERR_ARGUMENT,
                "the %s '%s' runs over a mesh that is not the trainer's; give that one in the options",
                exchange->name, sw_value_name(*each));
    }
    return SW_OK;
}

static sw_status check_options(const sw_graph *graph, const sw_trainer_options *options)
{
    SW_TRY(sw_graph_status(graph));
    if (!graph->loss.n_terms && !(options->forward_only && graph->outputs.n))
        return sw_fail(SW_ERR_STATE,
                       "the graph has no loss; call sw_graph_set_loss() first, or sw_output() for "
                       "a forward_only trainer");
    if (!(options->clip_norm >= 0))
        return sw_fail(SW_ERR_ARGUMENT, "clip_norm is %g, but must be 0 or more", options->clip_norm);
    if (!(options->clip_value >= 0))
        return sw_fail(SW_ERR_ARGUMENT, "clip_value is %g, but must be 0 or more", options->clip_value);
    if ((unsigned)options->precision > SW_PRECISION_BF16)
        return sw_fail(SW_ERR_ARGUMENT, "the precision %d is not an sw_precision", (int)options->precision);
    return check_sizes(graph, options);
}

sw_status sw_job_init(sw_job *job, sw_graph *graph, const sw_trainer_options *options,
                      const sw_config *config, sw_grid world, int n_cpu_workers)
{
    *job = (sw_job){0};
    sw_trainer_options given;
    SW_TRY(sw_struct_import(&given, sizeof given, options, "sw_trainer_options"));
    SW_TRY(check_options(graph, &given));
    SW_TRY(sw_graph_seal(graph));
    const sw_device *device = sw_device_of((sw_device_kind)config->device);
    int n_workers = device->driver ? 1 : n_cpu_workers;
    *job = (sw_job){.graph = graph,
                    .batch = given.batch,
                    .seed = given.seed,
                    .training = !given.forward_only,
                    .clip_norm = given.clip_norm,
                    .clip_value = given.clip_value,
                    .micro_batch = given.micro_batch ? given.micro_batch : config->micro_batch,
                    .config = config,
                    .device = device,
                    .n_workers = n_workers,
                    .n_cpu_workers = n_cpu_workers,
                    .offloads = device->driver && !given.forward_only && config->offload == SW_ALWAYS,
                    .stages_messages = device->driver && !(device->has_fabric && config->nccl)};
    sw_job_set_grain(job, device->driver != NULL);
    SW_TRY(make_groups(job, &given));
    SW_TRY(sw_packing_init(job, &given));
    SW_TRY(place_on_mesh(job, &given, world));
    bool by_default =
        config->precision == SW_AUTO ? job->device->prefers_bf16(config->isa) : config->precision == SW_BF16;
    sw_job_set_precision(job, given.precision == SW_PRECISION_AUTO ? by_default
                                                                   : given.precision == SW_PRECISION_BF16);
    return find_collectives(job);
}

void sw_job_free(sw_job *job)
{
    free(job->packing.expected);
    free(job->first_samples);
    free(job->sharded_over);
    free(job->divided);
    free(job->shares);
    free(job->tiles);
    free(job->shard_weights);
    free(job->groups);
    free(job->memberships);
    *job = (sw_job){0};
}

static bool limits_packed_samples(const sw_job *job)
{
    return sw_job_packs(job) && job->packing.most_samples < job->batch;
}

void sw_job_describe_layout(const sw_job *job, const sw_choice *choice, char *text, size_t capacity)
{
    *text = '\0';
    sw_append(text, capacity, "%s on %s (%s), mesh ", sw_float_name(job->compute_type), job->device->name,
              job->device->kernels_name(job->config->isa));
    sw_grid_describe(&job->grid, sw_grid_all_dims(&job->grid), text, capacity);
    sw_append(text, capacity, ", micro-batch %lld%s", (long long)choice->micro_batch,
              sw_job_packs(job) ? " packed positions" : "");
    if (limits_packed_samples(job))
        sw_append(text, capacity, " in %lld samples", (long long)job->packing.most_samples);
    sw_append(text, capacity, ", tiles ");
    sw_job_describe_tiles(job, false, text, capacity);
    sw_append(text, capacity, ", wire %s, shares ", sw_float_name(job->wire));
    sw_append(text, capacity, "%s", sw_job_adapts(job) ? "adaptive from " : "");
    int n_ranks = sw_job_n_shares(job);
    for (int rank = 0, run; rank < n_ranks; rank += run) { /* long runs of equal shares as "8 (x 64)" */
        int64_t samples = sw_length(sw_job_share(job, rank));
        for (run = 1; rank + run < n_ranks && sw_length(sw_job_share(job, rank + run)) == samples;)
            run++;
        run = run > 4 ? run : 1;
        sw_append(text, capacity, "%s%lld", rank ? "," : "", (long long)samples);
        if (run > 1)
            sw_append(text, capacity, " (x %d)", run);
    }
    if (job->shard_weights) {
        sw_append(text, capacity, ", shards ");
        sw_weights_describe(job->shard_weights, sw_grid_n_ranks(&job->grid), text, capacity);
    }
    if (job->grain.is_for_accelerators && !job->device->driver)
        sw_append(text, capacity, ", beside accelerators");
    if (job->offloads)
        sw_append(text, capacity, ", optimizer offloaded");
    if (sw_grid_n_hosts(&job->grid) > 1)
        sw_append(text, capacity, ", %d hosts", sw_grid_n_hosts(&job->grid));
}

static void describe_units(const char *name, int64_t count, int64_t n_units, char *text, size_t capacity)
{
    if (count == 0 || count >= n_units)
        sw_append(text, capacity, " %s=%s", name, count ? "always" : "never");
    else
        sw_append(text, capacity, " %s=%lld", name, (long long)count);
}

static void describe_arrangement(const sw_job *job, char *text, size_t capacity)
{
    int n_ranks = sw_grid_n_ranks(&job->grid), n = 0;
    double *shares = job->shares ? calloc((size_t)n_ranks, sizeof *shares) : NULL;
    for (int rank = 0; shares && rank < n_ranks; rank++)
        if (sw_job_first_part(job, rank) == rank)
            shares[n++] = job->shares[rank];
    sw_append(text, capacity, " SHARDWEAVE_MESH=");
    sw_grid_describe(&job->grid, sw_grid_all_dims(&job->grid), text, capacity);
    if (sw_job_adapts(job)) {
        sw_append(text, capacity, " SHARDWEAVE_SHARES=adaptive");
    } else if (shares || !job->shares) {
        sw_append(text, capacity, " SHARDWEAVE_SHARES=");
        sw_weights_describe(shares, n, text, capacity);
    }
    sw_append(text, capacity, " SHARDWEAVE_SHARDS=");
    sw_weights_describe(job->shard_weights, n_ranks, text, capacity);
    free(shares);
}

void sw_job_describe_choice(const sw_job *job, const sw_choice *choice, char *text, size_t capacity)
{
    int64_t n_units = (int64_t)job->graph->units.n;
    *text = '\0';
    if (limits_packed_samples(job))
        sw_append(text, capacity, "SHARDWEAVE_MICRO_BATCH=%lld ", (long long)job->packing.most_samples);
    sw_append(text, capacity, "%s=%lld SHARDWEAVE_TILES=",
              sw_job_packs(job) ? "SHARDWEAVE_MICRO_POSITIONS" : "SHARDWEAVE_MICRO_BATCH",
              (long long)choice->micro_batch);
    sw_job_describe_tiles(job, true, text, capacity);
    sw_append(text, capacity, " SHARDWEAVE_PREFETCH=%lld", (long long)choice->prefetch);
    describe_units("SHARDWEAVE_RESHARD", choice->reshard, n_units, text, capacity);
    if (choice->recompute.light)
        sw_append(text, capacity, " SHARDWEAVE_RECOMPUTE=%lld,%lld", (long long)choice->recompute.whole,
                  (long long)choice->recompute.light);
    else
        describe_units("SHARDWEAVE_RECOMPUTE", choice->recompute.whole, n_units, text, capacity);
    if (job->offloads)
        sw_append(text, capacity, " SHARDWEAVE_OFFLOAD=always");
    if (sw_grid_n_ranks(&job->grid) > 1)
        describe_arrangement(job, text, capacity);
}

int64_t sw_callbacks_bytes(const sw_job *job)
{
    return SW_CALLBACK_LAG * sw_job_share_limit(job) * job->graph->watched_elements * (int64_t)sizeof(float);
}

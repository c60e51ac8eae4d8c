/* What plans for accelerators do differently: their grain, their alignment and their collectives. */
#include "tests/planner/described.h"

typedef struct sizes {
    int64_t width, inner, vocabulary;
    bool is_transposed; /* The weights are stored as GPT-2's are. */
} sizes;

static const sizes GPT2 = {768, 3072, 50257, true}, LLAMA_1B = {2048, 8192, 128256, false},
                   QWEN_HALF_B = {896, 4864, 151936, false}, LLAMA_8B = {4096, 14336, 128256, false};

static sw_value *parameter(sw_graph *g, const char *name, sw_shape shape)
{
    return sw_parameter(g, name, shape, sw_init_constant(1));
}

static sw_value *dense(sw_graph *g, sizes s, const char *name, sw_value *x, int64_t in, int64_t out)
{
    char bias_name[32];
    snprintf(bias_name, sizeof bias_name, "%s.bias", name);
    sw_value *weight = parameter(g, name, s.is_transposed ? SW_SHAPE(in, out) : SW_SHAPE(out, in));
    sw_value *bias = parameter(g, bias_name, SW_SHAPE(out));
    return s.is_transposed ? sw_linear_transposed(g, x, weight, bias) : sw_linear(g, x, weight, bias);
}

/* It has one block. The head's bias, whose size may be odd, is declared before the gain that it travels with.
 */
static sw_graph *language_model(sizes s)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_unit(g, "embed");
    sw_value *ids = sw_input(g, "ids", SW_I32, SW_SHAPE(64)),
             *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(64));
    sw_value *table = parameter(g, "table", SW_SHAPE(s.vocabulary, s.width)),
             *x = sw_embedding(g, table, ids);
    sw_unit(g, "block");
    x = sw_layer_norm(g, x, parameter(g, "gain", SW_SHAPE(s.width)), parameter(g, "shift", SW_SHAPE(s.width)),
                      1e-5);
    x = dense(g, s, "mix", x, s.width, s.width);
    x = dense(g, s, "down", sw_gelu(g, dense(g, s, "up", x, s.width, s.inner)), s.inner, s.width);
    sw_unit(g, "head");
    sw_value *bias = parameter(g, "head.bias", SW_SHAPE(s.vocabulary));
    x = sw_layer_norm(g, x, parameter(g, "head.gain", SW_SHAPE(s.width)), NULL, 1e-5);
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, sw_linear(g, x, table, bias), targets)));
    return g;
}

static void describe_on_cuda(sizes s, description wanted, described *d)
{
    char settings[256];
    snprintf(settings, sizeof settings, "SHARDWEAVE_DEVICE=cuda%s%s", wanted.settings ? " " : "",
             wanted.settings ? wanted.settings : "");
    wanted.settings = settings;
    wanted.graph = language_model(s);
    describe_job(wanted, d);
    sw_job_set_precision(&d->job, true);
}

/* ---- Alignment ---- */

/* Records, such as the report and the counters, are read an element at a time, and only they are so short. */
static bool is_misaligned(sw_view view)
{
    return view.buffer && view.count > 64 && view.first * sw_dtype_bytes(view.dtype) % 16 != 0;
}

/* Returns the name of something that is misaligned, or NULL. */
static const char *find_misaligned(const sw_plan *plan)
{
    SW_EACH (call, plan->calls)
        for (int64_t v = call->views.begin; v < call->views.end; v++)
            if (is_misaligned(plan->views.at[v]))
                return call->codelet->name;
    SW_EACH (task, plan->tasks)
        for (size_t i = 0; task->task.on_accelerator && i < task->task.n_messages; i++)
            if (task->task.messages[i].send && task->task.messages[i].offset_bytes % 16 != 0)
                return "a message";
    SW_EACH (piece, plan->sharding.pieces)
        if (piece->rows.begin % 8 != 0)
            return "a piece";
    return NULL;
}

TEST(weights_gradients_and_states_start_on_16_bytes_and_pieces_on_8_rows)
{
    static const description jobs[] = {
        {.n_ranks = 1},
        {.n_ranks = 3},
        {.n_ranks = 8},
        {.n_ranks = 7, .optimizer = "adafactor"},
        {"SHARDWEAVE_SHARDS=5,0,2,3.3", .n_ranks = 4},
        {"SHARDWEAVE_TILES=5", .n_ranks = 2},
        {.mesh = "replicate=5,shard=2", .n_ranks = 10},
    };
    const sizes models[] = {GPT2, LLAMA_1B, QWEN_HALF_B};
    for (size_t m = 0; m < SW_COUNT(models); m++)
        for (size_t j = 0; j < SW_COUNT(jobs); j++) {
            described d;
            describe_on_cuda(models[m], jobs[j], &d);
            for (int rank = 0; rank < jobs[j].n_ranks; rank++) {
                sw_plan plan;
                REQUIRE_OK(sw_plan_build(&d.job, rank, (sw_choice){1, 1, .reshard = rank % 2 * 3}, &plan));
                const char *found = find_misaligned(&plan);
                CHECK(!found, "%s is misaligned for model %zu in job %zu on rank %d", found, m, j, rank);
                sw_plan_free(&plan);
            }
            forget_job(&d);
        }
}

TEST(a_small_model_is_still_spread_over_all_ranks)
{
    described d;
    passes p;
    describe_job((description){"SHARDWEAVE_DEVICE=cuda", .graph = tiny_model(2, 0), .n_ranks = 3}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_PLACE_PASS, &p);
    int64_t owned[3] = {0}, total = 0;
    SW_EACH (flat, p.sharding.flats) {
        total += flat->size;
        for (int owner = 0; owner < 3; owner++)
            owned[owner] += sw_shard_start(flat, owner + 1) - sw_shard_start(flat, owner);
    }
    for (int owner = 0; owner < 3; owner++)
        CHECK(owned[owner] > total / 4, "rank %d has %lld of %lld", owner, (long long)owned[owner],
              (long long)total);
    forget_passes(&p);
    forget_job(&d);
}

/* ---- Collectives ---- */

typedef struct traffic {
    int64_t by_fabric_bytes, by_messages_bytes; /* of the weights that a step receives */
    int n_later_rounds;                         /* that follow another of their level */
    int n_rounds_within_hosts;
} traffic;

static traffic traffic_of(sizes s, description wanted)
{
    described d;
    passes p;
    describe_on_cuda(s, wanted, &d);
    run_passes(&d.job, 1, (sw_choice){.micro_batch = 1}, SW_ROUTE_PASS, &p);
    REQUIRE_OK(sw_routed_check(&p.routed, 1));
    traffic t = {0};
    SW_EACH (round, p.routed.rounds) {
        int64_t level = round->id / SW_MOST_ROUNDS_A_LEVEL;
        t.n_later_rounds += round->id % SW_MOST_ROUNDS_A_LEVEL > 0;
        t.n_rounds_within_hosts += level % SW_N_LEVELS == SW_WITHIN_HOST;
        for (int64_t i = round->messages.begin; i < round->messages.end; i++) {
            const sw_message *m = &p.routed.messages.at[i];
            CU_ASSERT(!m->is_fabric_gather || round->kind == SW_UNSHARD);
            if (round->kind == SW_UNSHARD && !m->send && m->peer != 1 &&
                p.tiled.collectives.at[level / SW_N_LEVELS].type == SW_ALL_GATHER)
                *(m->is_fabric_gather ? &t.by_fabric_bytes : &t.by_messages_bytes) += m->bytes;
        }
    }
    forget_passes(&p);
    forget_job(&d);
    return t;
}

TEST(the_fabric_gathers_ordinary_models_on_equal_devices)
{
    const sizes models[] = {GPT2, LLAMA_1B, QWEN_HALF_B, LLAMA_8B};
    for (size_t m = 0; m < SW_COUNT(models); m++)
        for (int n_ranks = 2; n_ranks <= 8; n_ranks *= 2) {
            traffic t = traffic_of(models[m], (description){.n_ranks = n_ranks});
            CHECK(t.by_fabric_bytes > 0 && t.by_messages_bytes == 0, "model %zu on %d ranks sends %lld bytes",
                  m, n_ranks, (long long)t.by_messages_bytes);
        }
}

/* The padding can be longer than a shard. */
TEST(a_rank_with_no_rows_still_has_a_part_for_the_fabric_to_gather)
{
    enum { N_RANKS = 256 };
    described d;
    describe_on_cuda(LLAMA_1B, (description){.n_ranks = N_RANKS}, &d);
    for (int64_t reshard = 0; reshard <= 3; reshard += 3) {
        sw_plan plan;
        REQUIRE_OK(sw_plan_build(&d.job, N_RANKS - 1, (sw_choice){1, .reshard = reshard}, &plan));
        int n_empty = 0;
        SW_EACH (bucket, plan.sharding.buckets) {
            int64_t part_bytes = 2 * bucket->flat->equal_shard_elements;
            if (part_bytes == 0 || sw_length(bucket->own) > 0)
                continue;
            int n_parts = 0;
            sw_buffer_id held = plan.shards[bucket - plan.sharding.buckets.at].published.buffer;
            SW_EACH (m, plan.messages)
                n_parts += m->is_fabric_gather && m->peer == N_RANKS - 1 && m->send && m->buffer == held &&
                           m->bytes == part_bytes;
            CU_ASSERT(n_parts > 0);
            n_empty++;
        }
        CU_ASSERT(n_empty > 0);
        sw_plan_free(&plan);
    }
    forget_job(&d);
}

TEST(uneven_shards_smaller_groups_and_jobs_without_a_fabric_send_and_receive)
{
    static const description jobs[] = {{"SHARDWEAVE_SHARDS=1,2,2,2", .n_ranks = 4},
                                       {"SHARDWEAVE_NCCL=0", .n_ranks = 4}};
    for (size_t j = 0; j < SW_COUNT(jobs); j++) {
        traffic t = traffic_of(GPT2, jobs[j]);
        CU_ASSERT(t.by_fabric_bytes == 0 && t.by_messages_bytes > 0);
    }
    CU_ASSERT_EQUAL(traffic_of(GPT2, (description){.mesh = "replicate=2", .n_ranks = 4}).by_fabric_bytes, 0);
}

TEST(a_hosts_ranks_send_directly_and_gradients_are_summed_before_they_leave_it)
{
    traffic one_host = traffic_of(LLAMA_1B, (description){"SHARDWEAVE_NCCL=0", .n_ranks = 72});
    CU_ASSERT(one_host.n_later_rounds == 0 && one_host.n_rounds_within_hosts == 0);
    traffic many = traffic_of(LLAMA_8B, (description){.n_ranks = 32, .n_hosts = 4});
    CU_ASSERT(many.n_later_rounds == 0 && many.n_rounds_within_hosts > 0 && many.by_fabric_bytes > 0);
}

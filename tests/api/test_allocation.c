/* Each of the library's own allocations fails in turn, through the linker's --wrap. The sanitizers' build
 * shows that nothing leaks. */
#include "tests/api/support.h"

#include <shardweave/starpu.h>

#include "formats/checkpoint/folder.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static _Thread_local long n_until_failure; /* 0 lets all succeed */

static bool must_fail(void)
{
    if (n_until_failure == 0 || --n_until_failure > 0)
        return false;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
#define WRAP(type, name, failure, parameters, arguments)                                                     \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters;                                                                           \
    type __wrap_##name parameters                                                                            \
    {                                                                                                        \
        return must_fail() ? failure : __real_##name arguments;                                              \
    }

WRAP(void *, malloc, NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, NULL, (size_t n, size_t bytes), (n, bytes))
WRAP(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t most), (text, most))
WRAP(void *, tsearch, NULL, (const void *key, void **root, __compar_fn_t compare), (key, root, compare))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */

/* Runs `attempt` with its first allocation failing, then its second, until it makes no more. */
static void fail_each(const char *what, sw_status (*attempt)(sw_context *), sw_context *context, long fewest)
{
    for (long n = 1;; n++) {
        n_until_failure = n;
        sw_status status = attempt(context);
        bool reached = n_until_failure == 0;
        n_until_failure = 0;
        if (!reached) {
            REQUIRE_OK(status);
            CHECK(n > fewest, "%s makes only %ld allocations", what, n - 1);
            return;
        }
        CHECK(status == SW_ERR_MEMORY && strstr(sw_last_error(), "memory"),
              "%s without its allocation %ld gives status %d: %s", what, n, status,
              status ? sw_last_error() : "");
    }
}

/* Something of each kind that a graph holds. */
static sw_status declare(sw_graph **graph)
{
    static const struct starpu_codelet codelet = {
        .cpu_funcs = {leave_as_it_is}, .nbuffers = 1, .modes = {STARPU_RW}};
    static const sw_operation identity = {sizeof identity, "identity", .inputs = {SW_TAKE_ROWS}};
    network n = declare_network((mixer_attributes){0});
    sw_graph *g = *graph = n.graph;
    if (!g)
        return SW_ERR_MEMORY;
    sw_starpu_operation wrapped = {sizeof wrapped, &identity, &codelet, .backward = &codelet};
    sw_output(g,
              sw_dense(g, "head", sw_apply_starpu(g, &wrapped, &n.mixed, "argument", sizeof "argument"), 2));
    sw_callback(g, ignore_event, NULL, &n.terms, 1);
    sw_shard_over(g, sw_graph_find_parameter(g, "table"), "shard");
    return sw_graph_set_loss(g, n.terms);
}

static sw_status declaring(sw_context *context)
{
    (void)context;
    sw_graph *graph;
    sw_status status = declare(&graph);
    sw_graph_destroy(graph);
    return status;
}

static sw_status choosing_units(sw_context *context)
{
    sw_graph *g = NULL;
    sw_trainer *trainer = NULL;
    SW_TRY(sw_graph_create(&g));
    sw_output(g, sw_dense(g, "b", sw_dense(g, "a", sw_input(g, "x", SW_F32, SW_SHAPE(2)), 2), 2));
    sw_status status = sw_trainer_create(
        context, g, &(sw_trainer_options){sizeof(sw_trainer_options), 1, .forward_only = true}, &trainer);
    destroy_all(trainer, g, NULL);
    return status;
}

static const sw_trainer_options options = {sizeof options, BATCH, .micro_batch = 4,
                                           .precision = SW_PRECISION_FP32};

/* For three ranks, so that the planner's collectives are made too. */
static sw_status planning(sw_context *context)
{
    sw_graph *graph;
    sw_cluster cluster = {sizeof cluster, .n_ranks = 3, .workers = 1, .gflops = 50};
    sw_prediction prediction = {.size = sizeof prediction};
    sw_status status = declare(&graph);
    if (status == SW_OK)
        status = sw_predict(graph, &options, sw_context_settings(context), &cluster, &prediction);
    sw_graph_destroy(graph);
    return status;
}

static sw_status creating(sw_context *context)
{
    sw_graph *graph;
    sw_trainer *trainer = NULL;
    sw_status status = declare(&graph);
    if (status == SW_OK)
        status = sw_trainer_create(context, graph, &options, &trainer);
    destroy_all(trainer, graph, NULL);
    return status;
}

static sw_trainer *standing;

static sw_status using_a_trainer(sw_context *context)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/shardweave-test-%d.safetensors", getpid());
    size_t n_visits;
    sw_mesh *mesh = NULL;
    SW_TRY(sw_mesh_create(context, NULL, &mesh));
    sw_mesh_destroy(mesh);
    SW_TRY(sw_trainer_unit_order(standing, SW_PASS_BACKWARD, NULL, 0, &n_visits));
    SW_TRY(sw_trainer_save(standing, path, SW_F32));
    sw_status status = sw_trainer_load(standing, path, NULL);
    unlink(path);
    return status;
}

static sw_status using_checkpoints(sw_context *context)
{
    char folder[64];
    snprintf(folder, sizeof folder, "/tmp/shardweave-test-%d", getpid());
    sw_saver *saver = NULL;
    sw_checkpoint *checkpoint = NULL;
    sw_status status = sw_saver_open(context, folder, NULL, &saver, NULL);
    status = status ? status : sw_saver_check(saver, standing);
    status = status ? status : sw_saver_save(saver, standing, "mine", 4);
    status = status ? status : sw_saver_wait(saver);
    sw_saver_destroy(saver);
    status = status ? status : sw_checkpoint_open(context, folder, &checkpoint);
    status = status ? status : sw_checkpoint_read(checkpoint, "table", "weight", 0, 1, &(float){0});
    status = status ? status : sw_checkpoint_load(checkpoint, standing);
    sw_checkpoint_destroy(checkpoint);
    sw_remove_tree(folder);
    return status;
}

static sw_status starting(sw_context *context)
{
    sw_status status = sw_context_create(NULL, &context);
    sw_context_destroy(context);
    return status;
}

TEST(every_failed_allocation_is_reported)
{
    fail_each("starting", starting, NULL, 4);
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_MEMORY=64G SHARDWEAVE_RESHARD=always "
                                       "SHARDWEAVE_RECOMPUTE=always",
                                       true);
    fail_each("declaring", declaring, context, 30);
    fail_each("choosing units", choosing_units, context, 50);
    fail_each("planning", planning, context, 100);
    fail_each("creating", creating, context, 100);

    sw_graph *graph;
    static outcome result;
    REQUIRE_OK(declare(&graph));
    standing = trainer_for(context, graph, options);
    fail_each("using a trainer", using_a_trainer, context, 10);
    fail_each("using checkpoints", using_checkpoints, context, 30);
    train_briefly(standing, &result);
    destroy_all(standing, graph, context);
}

/* Files that rank 0 alone has, through the public API. Each rank works in a scratch folder of its own. */
#include <shardweave.h>

#include "formats/file.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <stdlib.h>
#include <unistd.h>

static sw_context *context;
static bool is_first;

static void start(void)
{
    sw_path cache;
    put_text("here", "");
    CU_ASSERT_FATAL(getcwd(cache.text, sizeof cache.text) && setenv("XDG_CACHE_HOME", cache.text, 1) == 0);
    REQUIRE_OK(sw_context_create(NULL, &context));
    is_first = sw_context_rank(context) == 0;
}

static sw_trainer *trainer_of(sw_model *model, uint64_t seed)
{
    sw_graph *graph = NULL;
    sw_trainer *trainer = NULL;
    const sw_trainer_options options = {.size = sizeof options, .batch = 1, .seed = seed};
    REQUIRE_OK(sw_graph_create(&graph));
    REQUIRE_OK(sw_model_declare(model, NULL, graph));
    REQUIRE_OK(sw_trainer_create(context, graph, &options, &trainer));
    sw_graph_destroy(graph);
    return trainer;
}

static void check_same_weights(sw_trainer *a, sw_trainer *b)
{
    enum { N = 8 * 8 };
    float weights[2][N] = {{0}};
    for (int i = 0; i < 2; i++) {
        sw_trainer *trainer = i ? a : b;
        sw_value *table = sw_graph_find_parameter(sw_trainer_graph(trainer), "transformer.wte.weight");
        REQUIRE_OK(sw_trainer_read(trainer, table, 0, N, weights[i]));
    }
    for (int i = 0; i < N; i++)
        CHECK(weights[0][i] == weights[1][i] && weights[0][i] != 0, "weight %d was not loaded", i);
}

TEST(a_model_and_a_file_of_weights_load_on_every_rank)
{
    start();
    if (is_first)
        put_text("config.json", "{\"model_type\": \"gpt2\", \"vocab_size\": 8, \"n_embd\": 8, "
                                "\"n_layer\": 1, \"n_head\": 2, \"n_positions\": 4}");
    sw_model *model = NULL, *saved = NULL;
    REQUIRE_OK(sw_model_open(context, ".", &model));
    sw_trainer *source = trainer_of(model, 1), *from_folder = trainer_of(model, 2),
               *from_file = trainer_of(model, 3);
    REQUIRE_OK(sw_model_save(model, source, "saved", NULL));
    REQUIRE_OK(sw_model_open(context, "saved", &saved));
    REQUIRE_OK(sw_model_load(saved, from_folder));
    REQUIRE_OK(sw_trainer_load(from_file, "saved/model.safetensors", NULL));
    check_same_weights(source, from_folder);
    check_same_weights(source, from_file);
    sw_trainer_destroy(source);
    sw_trainer_destroy(from_folder);
    sw_trainer_destroy(from_file);
    sw_model_destroy(saved);
    sw_model_destroy(model);
    sw_context_destroy(context);
}

TEST(a_rank_with_one_token_file_of_two_reads_both)
{
    start();
    if (is_first)
        put_counting_tokens("a.bin", 2, 0, 5);
    put_counting_tokens("b.bin", 2, 5, 4);
    const sw_dataset_options options = {
        sizeof options, (const char *[]){"a.bin", "b.bin"}, 2, .vocabulary = 9, .seq_len = 8, .batch = 1};
    sw_dataset *dataset = NULL;
    int32_t ids[8], targets[8];
    REQUIRE_OK(sw_dataset_open(context, &options, &dataset));
    REQUIRE_OK(sw_dataset_read(dataset, 1, 0, 1, ids, targets));
    for (int32_t i = 0; i < 8; i++)
        CHECK(ids[i] == i && targets[i] == i + 1, "position %d has the id %d", i, ids[i]);
    sw_dataset_destroy(dataset);
    sw_context_destroy(context);
}

static void rewrite(void *path, int64_t done_bytes, int64_t total_bytes)
{
    (void)done_bytes, (void)total_bytes;
    put_text(path, "after!");
}

TEST(a_file_that_changes_on_its_way_is_not_kept)
{
    start();
    char path[] = "notes", found[PATH_MAX];
    if (is_first)
        put_text(path, "before");
    const sw_mirror_options options = {sizeof options, .progress = rewrite, .user = path};
    if (sw_context_n_ranks(context) > 1)
        CHECK_FAILS(sw_mirror_file(context, path, &options, found, sizeof found), SW_ERR_IO,
                    "'notes' changed while it was sent");
    if (is_first)
        put_text(path, "before");
    REQUIRE_OK(sw_mirror_file(context, path, NULL, found, sizeof found));
    CHECK(strcmp(text_of(found), "before") == 0, "the copy says '%s'", text_of(found));
    CHECK((strcmp(found, path) == 0) == is_first, "the file is said to be at '%s'", found);
    CHECK_FAILS(sw_mirror_file(context, path, NULL, found, 3), SW_ERR_ARGUMENT, "does not fit in 3 bytes");
    sw_context_destroy(context);
}

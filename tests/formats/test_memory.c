/* The memory budget, and absurd sizes, as a program without a context meets them. */
#include <shardweave.h>

#include "base/numbers.h"
#include "formats/budget.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <stdlib.h>
#include <string.h>

TEST(a_text_is_encoded_only_if_its_ids_fit)
{
    static char text[1 << 20];
    memset(text, 'a', sizeof text);
    put_text("tokenizer.json", "{\"model\": {\"vocab\": {\"a\": 1}, \"merges\": []}}");
    setenv("SHARDWEAVE_MEMORY", "1M", 1);
    sw_tokenizer *tokenizer;
    const int32_t *ids;
    size_t n = 0;
    REQUIRE_OK(sw_tokenizer_open(".", &tokenizer));
    CHECK_FAILS(sw_tokenizer_encode(tokenizer, text, sizeof text, false, &ids, &n), SW_ERR_MEMORY,
                "does not fit the memory budget of 1 MiB");
    REQUIRE_OK(sw_tokenizer_encode(tokenizer, text, 100, false, &ids, &n));
    CHECK(n == 100, "a short text has %zu ids after the refusal", n);

    sw_budget_suspend(true); /* as a save does */
    REQUIRE_OK(sw_tokenizer_encode(tokenizer, text, sizeof text, false, &ids, &n));
    sw_budget_suspend(false);
    CHECK(n == sizeof text, "%zu ids", n);
    sw_tokenizer_destroy(tokenizer);
    unsetenv("SHARDWEAVE_MEMORY");
}

TEST(a_program_can_ask_for_memory)
{
    setenv("SHARDWEAVE_MEMORY", "8G", 1);
    CHECK(sw_memory_room() > 4 * SW_GIB && sw_memory_room() < 8 * SW_GIB, "the room is not what is left");
    REQUIRE_OK(sw_memory_check(4 * SW_GIB, "the table"));
    CHECK_FAILS(sw_memory_check(8 * SW_GIB, "the table"), SW_ERR_MEMORY, "the table does not fit");
    CHECK_FAILS(sw_memory_check(INT64_MAX, "the table"), SW_ERR_MEMORY, "8192 MiB");
    CHECK_FAILS(sw_memory_check(-1, "the table"), SW_ERR_ARGUMENT, "negative");
    unsetenv("SHARDWEAVE_MEMORY");
}

TEST(an_absurd_batch_is_not_predicted)
{
    sw_graph *graph;
    REQUIRE_OK(sw_graph_create(&graph));
    sw_value *weight = sw_parameter(graph, "w", SW_SCALAR, sw_init_constant(0));
    sw_graph_set_loss(graph, sw_add(graph, sw_input(graph, "x", SW_F32, SW_SCALAR), weight));
    const sw_trainer_options options = {.size = sizeof options, .batch = 1000000000};
    const sw_cluster cluster = {.size = sizeof cluster, .workers = 1, .gflops = 50};
    sw_prediction prediction = {.size = sizeof prediction};
    CHECK_FAILS(sw_predict(graph, &options, NULL, &cluster, &prediction), SW_ERR_ARGUMENT, "at most 1048576");
    sw_graph_destroy(graph);
}

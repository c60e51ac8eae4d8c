/* The generator through the public API, on a model with random weights. */
#include <shardweave.h>

#include "base/numbers.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

enum { N_PROMPT = 70, N_NEW = 21, POSITIONS = N_PROMPT + N_NEW - 1 };

static sw_context *context;
static sw_generator *generator;
static int32_t prompt[POSITIONS + 1];

static void start(const char *tiles)
{
    put_text("config.json",
             "{\"model_type\": \"mistral\", \"vocab_size\": 50, \"hidden_size\": 24, "
             "\"intermediate_size\": 20, \"num_hidden_layers\": 2, \"num_attention_heads\": 2, "
             "\"num_key_value_heads\": 1, \"sliding_window\": 9, \"initializer_range\": 0.4}");
    for (int32_t i = 0; i <= POSITIONS; i++)
        prompt[i] = i * i % 47;
    sw_settings *settings = NULL;
    sw_model *model = NULL;
    REQUIRE_OK(sw_settings_create(&settings));
    REQUIRE_OK(sw_settings_set(settings, "SHARDWEAVE_TILES", tiles));
    REQUIRE_OK(sw_context_create(settings, &context));
    REQUIRE_OK(sw_model_open(context, ".", &model));
    const sw_generator_options options = {sizeof options, POSITIONS, SW_PRECISION_FP32, .seed = 1};
    REQUIRE_OK(sw_generator_create(model, &options, &generator));
    sw_model_destroy(model);
    sw_settings_destroy(settings);
}

static void stop(void)
{
    sw_generator_destroy(generator);
    sw_context_destroy(context);
}

typedef struct text {
    int32_t ids[N_NEW];
    size_t n, room;
} text;

static sw_status keep(void *user, int32_t id)
{
    text *kept = user;
    if (kept->n == kept->room)
        return sw_fail(SW_ERR_IO, "no more room");
    kept->ids[kept->n++] = id;
    return SW_OK;
}

static sw_status continue_into(text *kept, size_t n_prompt, sw_text_result *result)
{
    const sw_text_options options = {sizeof options, prompt, n_prompt, .on_token = keep, .user = kept};
    return sw_generate(generator, &options, result);
}

TEST(a_text_depends_neither_on_settings_nor_on_the_texts_before_it)
{
    text first = {.room = N_NEW}, again = first;
    sw_text_result result = {.size = sizeof result};
    start("1");
    REQUIRE_OK(continue_into(&first, N_PROMPT, &result));
    CHECK(result.end == SW_AT_LAST_POSITION && result.n_tokens == N_NEW, "%d tokens", (int)result.n_tokens);
    stop();

    start("3");
    text cut = {.room = sw_context_rank(context) == sw_context_n_ranks(context) - 1 ? 2 : N_NEW};
    CHECK_FAILS(continue_into(&cut, 3, NULL), SW_ERR_IO, "no more room");
    REQUIRE_OK(continue_into(&again, N_PROMPT, NULL));
    REQUIRE_OK(sw_broadcast(context, first.ids, sizeof first.ids));
    CHECK(memcmp(first.ids, again.ids, sizeof first.ids) == 0, "the texts differ");
    stop();
}

TEST(wrong_requests_fail_on_all_ranks)
{
    start("1");
    int rank = sw_context_rank(context);
    text kept = {.room = N_NEW};
    CHECK_FAILS(continue_into(&kept, rank == 0 ? 0 : 1, NULL), SW_ERR_ARGUMENT, "empty");
    CHECK_FAILS(continue_into(&kept, POSITIONS + 1, NULL), SW_ERR_ARGUMENT, "only 90 positions");
    if (sw_context_n_ranks(context) > 1)
        CHECK_FAILS(continue_into(&kept, (size_t)rank + 1, NULL), SW_ERR_MISMATCH, "prompt");
    sw_text_options options = {sizeof options, prompt, 1, .top_p = 2};
    CHECK_FAILS(sw_generate(generator, &options, NULL), SW_ERR_ARGUMENT, "top_p 2");
    prompt[1] = 50;
    CHECK_FAILS(continue_into(&kept, 2, NULL), SW_ERR_ARGUMENT, "token 1 of the prompt is 50");
    stop();
}

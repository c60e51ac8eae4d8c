/* What a program's saves, traces and graphs do to the files that are already there. */
#include <shardweave.h>

#include "formats/file.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#define CONFIG                                                                                               \
    "{\"model_type\": \"gpt2\", \"vocab_size\": 64, \"n_positions\": 4, \"n_embd\": 8, \"n_layer\": 1, "     \
    "\"n_head\": 1}"

typedef struct session {
    sw_context *context;
    sw_model *model;
    sw_graph *graph;
    sw_trainer *trainer;
} session;

/* A model with adapters and a template, in "model". Returns the status of making its trainer. */
static sw_status open_session(session *s, const char *trace, const char *graph)
{
    REQUIRE_OK(sw_make_folder("model"));
    put_text("model/config.json", CONFIG);
    put_text("model/chat_template.jinja", "ours");
    sw_settings *settings;
    REQUIRE_OK(sw_settings_create(&settings));
    REQUIRE_OK(sw_settings_set(settings, "SHARDWEAVE_WORKERS", "1"));
    REQUIRE_OK(sw_settings_set(settings, "SHARDWEAVE_TRACE", trace));
    REQUIRE_OK(sw_settings_set(settings, "SHARDWEAVE_GRAPH", graph));
    *s = (session){0};
    REQUIRE_OK(sw_context_create(settings, &s->context));
    sw_settings_destroy(settings);
    REQUIRE_OK(sw_model_open(s->context, "model", &s->model));
    REQUIRE_OK(sw_model_add_lora(s->model, &(sw_lora_options){.size = sizeof(sw_lora_options), .rank = 1}));
    REQUIRE_OK(sw_graph_create(&s->graph));
    REQUIRE_OK(sw_model_declare(s->model, NULL, s->graph));
    const sw_trainer_options options = {.size = sizeof options, .batch = 1};
    return sw_trainer_create(s->context, s->graph, &options, &s->trainer);
}

static void close_session(session *s)
{
    sw_trainer_destroy(s->trainer);
    sw_graph_destroy(s->graph);
    sw_model_destroy(s->model);
    sw_context_destroy(s->context);
}

static void check_text(const char *path, const char *text)
{
    CHECK(sw_path_exists(path) && strcmp(text_of(path), text) == 0, "'%s' does not hold '%s'", path, text);
}

TEST(a_trace_or_a_graph_destroys_no_file)
{
    session s;
    CHECK_FAILS(open_session(&s, put_text("notes", "mine"), ""), SW_ERR_IO, "not an earlier trace");
    close_session(&s);
    CHECK_FAILS(open_session(&s, "", "notes"), SW_ERR_IO, "not an earlier graph");
    close_session(&s);
    check_text("notes", "mine");
    CHECK_FAILS(open_session(&s, "both", "model/../both"), SW_ERR_SETTING, "would overwrite");
    close_session(&s);
    CHECK_FAILS(open_session(&s, "model/tokenizer.json", ""), SW_ERR_SETTING, "a model's tokenizer.json");
    close_session(&s);
}

/* Tries with ever more room for each file, until the save succeeds. */
static void save_in_tight_space(const char *folder, size_t vocabulary_bytes)
{
    static const char zeros[20000];
    session s;
    REQUIRE_OK(sw_make_folder("model"));
    put_bytes("model/vocab.json", zeros, vocabulary_bytes);
    REQUIRE_OK(open_session(&s, "", ""));
    REQUIRE_OK(sw_make_folder(folder));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    int n_tries = 0;
    for (sw_status status = SW_ERR_IO; status == SW_ERR_IO && n_tries < 100; n_tries++) {
        CHECK(count_files(folder) == 0, "try %d left a file", n_tries);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)n_tries * 1000, before.rlim_max});
        status = sw_model_save(s.model, s.trainer, folder, NULL);
        setrlimit(RLIMIT_FSIZE, &before);
    }
    CHECK(n_tries > 5 && n_tries < 100, "it took %d tries", n_tries);
    CHECK(count_files(folder) == 5, "the last one left %d entries", count_files(folder));
    close_session(&s);
    remove("model/vocab.json");
}

TEST(a_save_that_finds_no_room_leaves_nothing_and_can_be_repeated)
{
    save_in_tight_space("weights-are-largest", 1);
    save_in_tight_space("vocabulary-is-largest", 20000);
}

TEST(files_that_cannot_be_copied_at_first_are_kept_in_the_output_folder)
{
    session s;
    REQUIRE_OK(open_session(&s, "", ""));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_DFL);
    sw_model *model;
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, before.rlim_max});
    sw_status status = sw_model_open(s.context, "model", &model);
    setrlimit(RLIMIT_FSIZE, &before);
    REQUIRE_OK(status);
    REQUIRE_OK(sw_model_prepare_output(model, "late", NULL));
    put_text("model/chat_template.jinja", "edited");
    REQUIRE_OK(sw_model_save(model, s.trainer, "late", NULL));
    check_text("late/chat_template.jinja", "ours");
    sw_model_destroy(model);
    close_session(&s);
}

TEST(a_save_has_the_files_that_the_model_had_and_loses_nobody_elses)
{
    session s;
    REQUIRE_OK(open_session(&s, "", ""));
    put_text("model/chat_template.jinja", "edited");
    CHECK(rename("model", "moved") == 0, "the model stays");
    REQUIRE_OK(sw_make_folder("out"));
    put_text("out/config.json", "mine");
    put_text("out/vocab.json", "mine too");
    CHECK_FAILS(sw_model_prepare_output(s.model, "out", NULL), SW_ERR_STATE, "already holds");
    for (int i = 0; i < 2; i++) {
        const sw_save_options options = {.size = sizeof options, .dtype = i ? SW_BF16 : SW_F32};
        REQUIRE_OK(sw_model_save(s.model, s.trainer, "out", &options));
    }
    check_text("out/chat_template.jinja", "ours");
    check_text("out/adapter/chat_template.jinja", "ours");
    check_text("out/displaced-1/config.json", "mine");
    check_text("out/displaced-1/vocab.json", "mine too");
    CHECK(count_files("out") == 5, "the folder has %d entries", count_files("out"));
    close_session(&s);
}

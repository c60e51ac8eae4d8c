/* Going on from a checkpoint, on the same layout and on others. Runs on four ranks. */
#include "tests/checkpoints/session.h"

#include "base/text.h"

#include <math.h>

extern const char *const all_optimizers[];

static const char *const ONE_WORKER = "SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=2";
static const char *const meshes[] = {"shard", "replicate=2,shard=2", "shard=2,tensor=2",
                                     "replicate=2,tensor=2"};

static state wanted, got;

/* The first run goes on while it saves, so its checkpoint is right only if the updates wait for it. */
TEST(every_optimizer_goes_on_with_the_same_bits)
{
    sw_context *context = context_with(ONE_WORKER, false);
    for (size_t i = 0; all_optimizers[i]; i++) {
        sw_path folder = make_folder(context);
        session s = {context, &folder, meshes[i % SW_COUNT(meshes)],
                     .options = {.optimizer = all_optimizers[i],
                                 .seed = UINT64_MAX - i,
                                 .precision = i % 3 ? SW_PRECISION_FP32 : SW_PRECISION_BF16}};
        REQUIRE_OK(session_begin(&s));
        submit_up_to(&s, 1);
        REQUIRE_OK(sw_trainer_set_lr(s.trainer, SW_ALL_GROUPS, 0.02 / 3));
        submit_up_to(&s, 2);
        REQUIRE_OK(sw_saver_save(s.saver, s.trainer, NULL, 0));
        double loss = train_up_to(&s, 4).loss;
        read_state(&s, &wanted);
        session_end(&s);

        REQUIRE_OK(session_begin(&s));
        CHECK(sw_trainer_n_steps(s.trainer) == 2, "it resumes at step %lld",
              (long long)sw_trainer_n_steps(s.trainer));
        CHECK(train_up_to(&s, 4).loss == loss, "%s gives another loss", all_optimizers[i]);
        read_state(&s, &got);
        CHECK(same_state(&wanted, &got), "%s on %s gives other bits", all_optimizers[i], s.mesh);
        session_end(&s);
        remove_folder(context, &folder);
    }
    sw_context_destroy(context);
}

static void read_from_files(const session *s, state *out)
{
    const char *name;
    sw_shape shape;
    out->n = 0;
    SW_EACH (parameter, s->graph->parameters)
        for (size_t i = 0; (name = sw_trainer_content_name(s->trainer, *parameter, i)); i++) {
            if (!sw_checkpoint_has(s->latest, sw_value_name(*parameter), name, &shape))
                continue;
            for (int64_t first = 0, count; first < sw_shape_size(shape); first += count, out->n += count) {
                count = sw_min(37, sw_shape_size(shape) - first);
                REQUIRE_OK(sw_checkpoint_read(s->latest, sw_value_name(*parameter), name, first, count,
                                              out->at + out->n));
            }
        }
}

/* Each mesh loads what the one before saved. Adafactor has state without rows, and Muon keeps matrices whole.
 */
TEST(any_mesh_gets_exactly_the_state_that_another_saved)
{
    static const char *const optimizers[] = {"nadam", "adafactor", "muon"};
    static const size_t tour[] = {0, 2, 3, 1, 2, 0};
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_SHARDS=5,0,2,1", false);
    for (size_t i = 0; i < SW_COUNT(optimizers); i++) {
        sw_path folder = make_folder(context);
        for (size_t run = 0; run < SW_COUNT(tour); run++) {
            session s = {context, &folder, meshes[tour[run]], .options = {.optimizer = optimizers[i]}};
            REQUIRE_OK(session_begin(&s));
            if (run > 0) {
                read_state(&s, &got);
                CHECK(same_state(&wanted, &got), "%s: %s loads other values", optimizers[i], s.mesh);
                read_from_files(&s, &got);
                CHECK(same_state(&wanted, &got), "%s: the files of run %zu give others", optimizers[i], run);
            }
            save_at(&s, (int64_t)run + 1);
            read_state(&s, &wanted);
            session_end(&s);
        }
        remove_folder(context, &folder);
    }
    sw_context_destroy(context);
}

/* Not through context_with(), which would not leave the shares open. */
static void expect_layout(const char *settings, const sw_path *folder, const char *words)
{
    session s = {.folder = folder};
    sw_settings *given = settings_from(settings);
    REQUIRE_OK(sw_context_create(given, &s.context));
    sw_settings_destroy(given);
    REQUIRE_OK(session_begin(&s));
    CHECK(strstr(sw_trainer_layout(s.trainer), words), "with '%s' the layout is %s", settings,
          sw_trainer_layout(s.trainer));
    session_end(&s);
    sw_context_destroy(s.context);
}

TEST(what_is_left_open_is_chosen_as_it_was)
{
    session s = {.context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=3 SHARDWEAVE_MICRO_BATCH=1 "
                                         "SHARDWEAVE_MESH=replicate=2 SHARDWEAVE_SHARES=2,0,1,2 "
                                         "SHARDWEAVE_SHARDS=3,1,3,1",
                                         false)};
    sw_path folder = make_folder(s.context);
    s.folder = &folder;
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    session_end(&s);
    sw_context_destroy(s.context);

    static const char *const AS_IT_WAS =
        "mesh replicate=2,shard=2, micro-batch 1, tiles 3, wire fp32, shares 2,0,1,2, shards 3,1,3,1";
    expect_layout("SHARDWEAVE_WORKERS=1", &folder, AS_IT_WAS);
    expect_layout("SHARDWEAVE_WORKERS=2 SHARDWEAVE_SHARDS=auto SHARDWEAVE_TILES=3", &folder, AS_IT_WAS);
    expect_layout("SHARDWEAVE_WORKERS=1 SHARDWEAVE_MESH=shard=4", &folder,
                  "tiles 1, wire fp32, shares 2,1,1,1");
    expect_layout("SHARDWEAVE_WORKERS=1 SHARDWEAVE_MESH=tensor=2", &folder, "tiles 1, wire fp32, shares 3,2");
    s.context = context_with(ONE_WORKER, false);
    remove_folder(s.context, &folder);
    sw_context_destroy(s.context);
}

TEST(a_changed_run_is_named_and_refused)
{
    static const sw_fact data = {"the data", "one\ntwo\n"}, other_data = {"the data", "one\nthree\n"};
    static const sw_group group = {"*.up", .settings = "eps=1e-3"};
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, &folder, .n_blocks = 2, .saving = {.facts = &data, .n_facts = 1}};
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    session_end(&s);

    struct {
        session changed;
        const char *words;
    } cases[] = {
        {{.n_blocks = 3}, "the checkpoint has no parameter 'block.2.gain'"},
        {{.n_blocks = 1}, "this run has no parameter 'block.1.gain'"},
        {{.frozen = "head.bias"}, "'head.bias' is trained in the checkpoint, and frozen in this run"},
        {{.options.optimizer = "adam"}, "the checkpoint has \"adamw\", and this run \"adam\""},
        {{.options.optimizer = "adamw:amsgrad=true"}, "amsgrad for 'embed.tokens' has changed"},
        {{.options = {.groups = &group, .n_groups = 1}}, "eps for 'block.0.up' has changed"},
        {{.options.seed = 1}, "seed has changed"},
        {{.options.optimizer = "adamw:lr=0.5"}, "lr for 'embed.tokens' has changed"},
        {{.options.seed = 1, .resuming.accept_changes = true}, "seed has changed"},
        {{.options.optimizer = "adamw:lr=0.5,eps=1", .resuming.accept_changes = true}, "eps for"},
        {{.options.clip_norm = 2}, "clip_norm has changed: the checkpoint has 1.0, and this run 2.0"},
        {{.saving = {.facts = &other_data, .n_facts = 1}},
         "the data has changed: the checkpoint has two, and this run three"},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        s = cases[i].changed;
        s.context = context;
        s.folder = &folder;
        s.n_blocks = s.n_blocks ? s.n_blocks : 2;
        CHECK_FAILS(session_begin(&s), SW_ERR_MISMATCH, cases[i].words);
        CHECK(sw_trainer_n_steps(s.trainer) == 0, "a refusal changed the trainer");
        session_end(&s);
    }
    CHECK(strcmp(checkpoints_of(&folder), "step-1") == 0, "the checkpoint folder has %s",
          checkpoints_of(&folder));
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

static void collect(void *text, const char *change)
{
    sw_append(text, SW_MESSAGE_BYTES, "%s\n", change);
}

TEST(other_rates_clipping_and_facts_can_be_accepted)
{
    static const sw_fact data = {"the data", "old"}, other_data = {"the data", "new"};
    static const sw_group group = {"head.*", .settings = "lr=0.25"};
    char changes[SW_MESSAGE_BYTES] = "";
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, &folder, .options = {.optimizer = "sgd:lr=0.5", .groups = &group, .n_groups = 1},
                 .saving = {.facts = &data, .n_facts = 1}};
    REQUIRE_OK(session_begin(&s));
    REQUIRE_OK(sw_trainer_set_lr(s.trainer, SW_ALL_GROUPS, 0.125));
    save_at(&s, 1);
    session_end(&s);

    s.options.optimizer = "sgd:lr=0.75";
    s.options.clip_norm = 2;
    s.saving.n_facts = 0;
    s.resuming = (sw_resume_options){.accept_changes = true, .on_change = collect, .user = changes};
    REQUIRE_OK(session_begin(&s));
    REQUIRE_OK(sw_checkpoint_compare_facts(s.latest, &other_data, 1, &s.resuming));
    CHECK(strcmp(
              changes,
              "the optimizer's lr for 'embed.tokens' has changed: the checkpoint has 0.5, and this run 0.75\n"
              "clip_norm has changed: the checkpoint has 1.0, and this run 2.0\n"
              "the data has changed: the checkpoint has old, and this run new\n") == 0,
          "it told of %s", changes);
    CHECK(sw_trainer_lr(s.trainer, SW_UNGROUPED) == 0.75 && sw_trainer_lr(s.trainer, 0) == 0.125,
          "the rates are %g and %g", sw_trainer_lr(s.trainer, SW_UNGROUPED), sw_trainer_lr(s.trainer, 0));
    s.saving = (sw_saver_options){sizeof s.saving, .facts = &other_data, .n_facts = 1};
    REQUIRE_OK(sw_saver_set_options(s.saver, &s.saving));
    save_at(&s, 2);
    CHECK_FAILS(sw_saver_set_options(s.saver, NULL), SW_ERR_STATE, "already started");
    session_end(&s);

    s.resuming.accept_changes = false;
    REQUIRE_OK(session_begin(&s));
    CHECK(strcmp(sw_checkpoint_fact(s.latest, "the data"), "new") == 0, "the new fact was not recorded");
    const char *optimizer = sw_checkpoint_optimizer(s.latest, "head.bias");
    CHECK(strcmp(optimizer,
                 "sgd:lr=0.25,weight_decay=0.0,maximize=false,momentum=0.0,dampening=0.0,nesterov=false") ==
              0,
          "the optimizer is %s", optimizer);
    session_end(&s);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

/* Release 0.1.0 had no adamw_lr, and trained as the first run does here. */
TEST(adamw_under_muon_takes_the_checkpoints_rate_unless_one_is_given)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, &folder, .options.optimizer = "muon:lr=0.02,adamw_lr=0.02"};
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    train_up_to(&s, 3);
    read_state(&s, &wanted);
    session_end(&s);

    s.options.optimizer = "muon:lr=0.02,adamw_lr=0.01";
    CHECK_FAILS(session_begin(&s), SW_ERR_MISMATCH, "the checkpoint has 0.02, and this run 0.01");
    session_end(&s);
    s.options.optimizer = "muon:lr=0.02";
    for (int64_t step = 2; step <= 3; step++) {
        REQUIRE_OK(session_begin(&s));
        save_at(&s, step);
        read_state(&s, &got);
        session_end(&s);
    }
    CHECK(same_state(&wanted, &got), "the resumed run has other bits");
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(frozen_weights_can_be_left_out_and_evaluation_takes_the_weights_alone)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, &folder, "shard=2,tensor=2", .saving.omit_frozen = true, .frozen = "embed.tokens"};
    tiny_batch batch;
    sw_step_result results[2] = {{.size = sizeof *results}, {.size = sizeof *results}};
    for (int i = 0; i < 2; i++) {
        s.options.forward_only = i == 1;
        REQUIRE_OK(session_begin(&s));
        if (i == 0)
            save_at(&s, 3);
        else
            CHECK(!sw_checkpoint_has(s.latest, "embed.tokens", "weight", NULL), "a frozen table was saved");
        tiny_batch_fill(&batch, s.trainer, TINY_BATCH, 0);
        REQUIRE_OK(sw_trainer_evaluate(s.trainer, TINY_BATCH, batch.inputs, &results[i]));
        session_end(&s);
    }
    CHECK(fabs(results[0].loss - results[1].loss) < 1e-6, "the losses are %g and %g", results[0].loss,
          results[1].loss);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(steps_that_are_not_finite_count_on_across_a_resume)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, .folder = &folder};
    float gain[TINY_WIDTH] = {INFINITY};
    REQUIRE_OK(session_begin(&s));
    REQUIRE_OK(sw_trainer_write_content(s.trainer, sw_graph_find_parameter(s.graph, "head.gain"), "weight", 0,
                                        TINY_WIDTH, gain));
    save_at(&s, 18);
    session_end(&s);
    REQUIRE_OK(session_begin(&s));
    CHECK(train_up_to(&s, 19).skipped, "an infinite gain gave a finite gradient");
    CHECK_FAILS(sw_trainer_wait(s.trainer, submit_up_to(&s, 20), NULL), SW_ERR_NUMERIC, "20 steps in a row");
    session_end(&s);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

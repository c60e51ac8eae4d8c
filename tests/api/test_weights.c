/* Parameters to and from a safetensors file, on however many ranks the job has. */
#include "tests/api/support.h"

#include "formats/file.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* A path in a new folder that all ranks share. */
static sw_path temporary_path(sw_context *context)
{
    char folder[] = "/tmp/shardweave-test-XXXXXX";
    CU_ASSERT_FATAL(sw_context_rank(context) > 0 || mkdtemp(folder));
    REQUIRE_OK(sw_broadcast(context, folder, sizeof folder));
    sw_path path;
    REQUIRE_OK(sw_path_join(&path, folder, "weights.safetensors"));
    return path;
}

static void remove_with_folder(sw_context *context, sw_path path)
{
    REQUIRE_OK(sw_agree(context, SW_OK));
    if (sw_context_rank(context) > 0)
        return;
    CHECK(unlink(path.text) == 0, "'%s' is not there", path.text);
    *strrchr(path.text, '/') = '\0';
    CHECK(rmdir(path.text) == 0, "something was left in '%s'", path.text);
}

/* With a further parameter of this shape, if it has a name. */
static sw_trainer *seeded(sw_context *context, uint64_t seed, const char *name, sw_shape shape)
{
    network n = declare_network((mixer_attributes){0});
    if (name)
        sw_parameter(n.graph, name, shape, sw_init_normal(0, 1));
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){.seed = seed});
    sw_graph_destroy(n.graph);
    return trainer;
}

static double loss_of(sw_trainer *trainer)
{
    batch b;
    fill_batch(&b, trainer, BATCH, 0);
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_evaluate(trainer, BATCH, b.inputs, &result));
    return result.loss;
}

TEST(saved_weights_load_by_name)
{
    sw_context *context = context_with(NULL, false);
    sw_path path = temporary_path(context);
    sw_trainer *saver = seeded(context, 1, "scalar", SW_SCALAR),
               *loader = seeded(context, 2, "scalar", SW_SCALAR);
    static outcome saved;
    train_briefly(saver, &saved);
    CHECK(loss_of(saver) != loss_of(loader), "they start alike");
    for (int in_bf16 = 1; in_bf16 >= 0; in_bf16--) {
        float loaded[MOST_WEIGHTS];
        REQUIRE_OK(sw_trainer_save(saver, path.text, in_bf16 ? SW_BF16 : SW_F32));
        REQUIRE_OK(sw_trainer_load(loader, path.text, NULL));
        for (size_t i = read_all_weights(loader, loaded, MOST_WEIGHTS); i-- > 0;)
            CHECK(loaded[i] ==
                      (in_bf16 ? sw_bf16_to_float(sw_float_to_bf16(saved.weights[i])) : saved.weights[i]),
                  "weight %zu is %g, from %g", i, loaded[i], saved.weights[i]);
    }
    CHECK(loss_of(saver) == loss_of(loader), "steps do not use what was loaded");
    sw_trainer_destroy(saver);
    sw_trainer_destroy(loader);
    remove_with_folder(context, path);
    sw_context_destroy(context);
}

TEST(a_file_that_does_not_fit_changes_nothing_unless_allowed)
{
    sw_context *context = context_with(NULL, false);
    sw_path path = temporary_path(context);
    sw_trainer *saver = seeded(context, 1, "z", SW_SHAPE(2, 3)),
               *turned = seeded(context, 2, "z", SW_SHAPE(3, 2)),
               *other = seeded(context, 2, "y", SW_SHAPE(2, 3));
    REQUIRE_OK(sw_trainer_save(saver, path.text, SW_F32));
    double before = loss_of(other);
    sw_load_options options = {sizeof options, .allow_missing = true};
    CHECK_FAILS(sw_trainer_load(turned, path.text, NULL), SW_ERR_SHAPE,
                "'z' has shape [2, 3], but the parameter has [3, 2]");
    CHECK_FAILS(sw_trainer_load(other, path.text, NULL), SW_ERR_FORMAT, "no tensor for the parameter 'y'");
    CHECK_FAILS(sw_trainer_load(other, path.text, &options), SW_ERR_FORMAT, "no parameter for tensor 'z'");
    bool first = sw_context_rank(context) == 0;
    options.allow_extra = true;
    CHECK_FAILS(sw_trainer_load(other, first ? "absent.safetensors" : path.text, &options), SW_ERR_IO,
                "absent.safetensors");
    CHECK(loss_of(turned) == before && loss_of(other) == before, "a refused file changed the weights");
    REQUIRE_OK(sw_trainer_load(other, path.text, &options));
    CHECK(loss_of(other) == loss_of(saver), "what the two share was not loaded");

    sw_path below;
    REQUIRE_OK(sw_path_join(&below, path.text, "below"));
    CHECK_FAILS(sw_trainer_save(saver, below.text, SW_F32), SW_ERR_IO, "cannot write");
    CHECK_FAILS(sw_trainer_save(saver, path.text, SW_I32), SW_ERR_ARGUMENT, "SW_F32 or SW_BF16");
    CHECK_FAILS(sw_trainer_save(saver, "folder/", SW_F32), SW_ERR_ARGUMENT, "names no file");
    sw_trainer_destroy(saver);
    sw_trainer_destroy(turned);
    sw_trainer_destroy(other);
    remove_with_folder(context, path);
    sw_context_destroy(context);
}

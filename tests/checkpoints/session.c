#include "tests/checkpoints/session.h"

#include "base/text.h"
#include "formats/checkpoint/folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

sw_path make_folder(sw_context *context)
{
    sw_path folder; /* in memory where that can be had: the cases sync thousands of times */
    REQUIRE_OK(
        sw_path_join(&folder, access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp", "shardweave-test-XXXXXX"));
    CU_ASSERT_FATAL(sw_context_rank(context) > 0 || mkdtemp(folder.text));
    REQUIRE_OK(sw_broadcast(context, &folder, sizeof folder));
    return folder;
}

void remove_folder(sw_context *context, const sw_path *folder)
{
    REQUIRE_OK(sw_agree(context, SW_OK));
    if (sw_context_rank(context) == 0)
        sw_remove_tree(folder->text);
}

const char *checkpoints_of(const sw_path *folder)
{
    static char names[512];
    sw_path checkpoints;
    REQUIRE_OK(sw_path_join(&checkpoints, folder->text, SW_CHECKPOINTS_FOLDER));
    struct dirent **entries = NULL;
    *names = '\0';
    for (int i = 0, n = scandir(checkpoints.text, &entries, NULL, versionsort); i < n; free(entries[i++]))
        if (entries[i]->d_name[strspn(entries[i]->d_name, ".")])
            sw_append(names, sizeof names, "%s%s", *names ? " " : "", entries[i]->d_name);
    free(entries);
    return names;
}

sw_status session_begin(session *s)
{
    s->graph = tiny_model(s->n_blocks ? s->n_blocks : 1, 0.1);
    if (s->frozen)
        sw_freeze(s->graph, sw_graph_find_parameter(s->graph, s->frozen));
    s->saving.size = sizeof s->saving;
    s->resuming.size = sizeof s->resuming;
    if (s->folder)
        SW_TRY(sw_saver_open(s->context, s->folder->text, &s->saving, &s->saver, &s->latest));

    sw_mesh *mesh = NULL;
    if (s->mesh)
        REQUIRE_OK(sw_mesh_create(s->context, s->mesh, &mesh));
    sw_trainer_options options = s->options;
    options.size = sizeof options;
    options.batch = TINY_BATCH;
    options.mesh = mesh;
    options.resumes = s->latest;
    options.precision = options.precision ? options.precision : SW_PRECISION_FP32;
    options.clip_norm = options.clip_norm > 0 ? options.clip_norm : 1;
    REQUIRE_OK(sw_trainer_create_with(s->context, s->graph, &options, &tiny_grain, &s->trainer));
    sw_mesh_destroy(mesh);
    return s->latest ? sw_checkpoint_load_with(s->latest, s->trainer, &s->resuming) : SW_OK;
}

void session_end(session *s)
{
    sw_trainer_destroy(s->trainer); /* before the saver, as a save in flight must outlive it */
    sw_saver_destroy(s->saver);
    sw_checkpoint_destroy(s->latest);
    sw_graph_destroy(s->graph);
    s->trainer = NULL;
    s->saver = NULL;
    s->latest = NULL;
    s->graph = NULL;
}

session session_in_new_folder(sw_saver_options saving)
{
    static sw_path folder;
    session s = {context_with("SHARDWEAVE_WORKERS=1", false), &folder, .saving = saving};
    folder = make_folder(s.context);
    REQUIRE_OK(session_begin(&s));
    return s;
}

void session_close(session *s)
{
    session_end(s);
    remove_folder(s->context, s->folder);
    sw_context_destroy(s->context);
}

void session_expect_checkpoints(const session *s, const char *names)
{
    if (sw_context_rank(s->context) == 0)
        CHECK(strcmp(checkpoints_of(s->folder), names) == 0, "the checkpoint folder has '%s', not '%s'",
              checkpoints_of(s->folder), names);
    REQUIRE_OK(sw_agree(s->context, SW_OK));
}

sw_ticket submit_up_to(session *s, int64_t last)
{
    sw_ticket ticket = 0;
    while (sw_trainer_n_steps(s->trainer) < last) {
        tiny_batch batch;
        tiny_batch_fill(&batch, s->trainer, TINY_BATCH, (int)sw_trainer_n_steps(s->trainer));
        REQUIRE_OK(sw_trainer_submit(s->trainer, TINY_BATCH, batch.inputs, &ticket));
    }
    return ticket;
}

sw_step_result train_up_to(session *s, int64_t last)
{
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_wait(s->trainer, submit_up_to(s, last), &result));
    return result;
}

void save_at(session *s, int64_t step)
{
    submit_up_to(s, step);
    REQUIRE_OK(sw_saver_save(s->saver, s->trainer, "mine", 4));
    REQUIRE_OK(sw_saver_wait(s->saver));
}

void read_state(const session *s, state *out)
{
    const char *name;
    out->n = 0;
    SW_EACH (parameter, s->graph->parameters)
        for (size_t i = 0; (name = sw_trainer_content_name(s->trainer, *parameter, i)); i++) {
            sw_shape shape;
            REQUIRE_OK(sw_trainer_content_shard(s->trainer, *parameter, name, &shape, NULL, NULL));
            int64_t count = strcmp(name, "grad") == 0 ? 0 : sw_shape_size(shape);
            CU_ASSERT_FATAL(out->n + count <= (int64_t)SW_COUNT(out->at));
            if (count > 0)
                REQUIRE_OK(sw_trainer_read_content(s->trainer, *parameter, name, 0, count, out->at + out->n));
            out->n += count;
        }
}

bool same_state(const state *a, const state *b)
{
    return a->n == b->n && a->n > 0 &&
           memcmp((const char *)a->at, (const char *)b->at, (size_t)a->n * sizeof(float)) == 0;
}

/* Saving and resuming where ranks do not see rank 0's folder. Runs on four ranks, which are given different
 * paths. The linker's --wrap shows which parts a rank opens, and what it sends. */
#include "tests/checkpoints/session.h"

#include "base/disk.h"
#include "mesh/transport.h"
#include "tasks/checkpoint/chunk.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *const ONE_WORKER = "SHARDWEAVE_WORKERS=1";
static const sw_path NOWHERE = {"/dev/null/run"}; /* nobody can make this folder */

static state wanted, got;

static atomic_uint opened_parts; /* a bit for each */
static _Atomic int64_t received_bytes;
static atomic_bool damages_a_chunk, opens_parts_once;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
sw_status __real_sw_file_open(sw_file *file, const char *path),
    __wrap_sw_file_open(sw_file *file, const char *path);
sw_status __real_sw_transport_exchange(sw_transport *transport, const sw_message *messages, size_t n,
                                       void *const *addresses),
    __wrap_sw_transport_exchange(sw_transport *transport, const sw_message *messages, size_t n,
                                 void *const *addresses);

sw_status __wrap_sw_file_open(sw_file *file, const char *path)
{
    const char *name = strstr(path, "/part-");
    unsigned bit = name ? 1U << strtol(name + strlen("/part-"), NULL, 10) : 0;
    if (atomic_fetch_or(&opened_parts, bit) & bit & ~1U && opens_parts_once)
        return sw_fail(SW_ERR_IO, "the disk has gone");
    return __real_sw_file_open(file, path);
}

sw_status __wrap_sw_transport_exchange(sw_transport *transport, const sw_message *messages, size_t n,
                                       void *const *addresses)
{
    sw_status status = __real_sw_transport_exchange(transport, messages, n, addresses);
    for (size_t i = 0; i < n; i++) {
        if (messages[i].send || messages[i].offset_bytes != offsetof(sw_chunk, bytes))
            continue;
        sw_chunk *chunk = addresses[0];
        received_bytes += chunk->bytes;
        if (atomic_exchange(&damages_a_chunk, false))
            *(char *)chunk->data ^= 1;
    }
    return status;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The ranks whose bit is set in `apart` get the second folder. */
static const sw_path *folder_of(sw_context *context, unsigned apart, const sw_path *first,
                                const sw_path *second)
{
    return apart >> sw_context_rank(context) & 1 ? second : first;
}

static int64_t own_bytes(const session *s)
{
    const char *name;
    int64_t n = 0, count = 0;
    SW_EACH (parameter, s->graph->parameters)
        for (size_t i = 0; (name = sw_trainer_content_name(s->trainer, *parameter, i)); i++) {
            REQUIRE_OK(sw_trainer_content_shard(s->trainer, *parameter, name, NULL, NULL, &count));
            n += strcmp(name, "grad") == 0 ? 0 : count;
        }
    return n * (int64_t)sizeof(float);
}

/* Each run loads what the one before saved while it trained on. */
TEST(any_ranks_get_their_own_bytes_without_seeing_the_folder)
{
    static const struct {
        const char *mesh;
        unsigned apart;
    } runs[] = {{"shard", 0xe},
                {"shard", 0xe},
                {"shard=2,tensor=2", 0xa},
                {"replicate=2,shard=2", 0x6},
                {"replicate=2,tensor=2", 0x8},
                {"shard", 0}};
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    for (size_t run = 0; run < SW_COUNT(runs); run++) {
        session s = {context, folder_of(context, runs[run].apart, &folder, &NOWHERE), .mesh = runs[run].mesh};
        received_bytes = 0;
        REQUIRE_OK(session_begin(&s));
        if (run > 0) {
            int64_t received = received_bytes;
            CHECK(received == (s.folder == &NOWHERE ? own_bytes(&s) : 0), "run %zu got %lld bytes for %lld",
                  run, (long long)received, (long long)own_bytes(&s));
            read_state(&s, &got);
            CHECK(same_state(&wanted, &got), "run %zu loads other values", run);
        }
        REQUIRE_OK(sw_saver_check(s.saver, s.trainer));
        submit_up_to(&s, (int64_t)run + 1);
        read_state(&s, &wanted);
        REQUIRE_OK(sw_saver_save(s.saver, s.trainer, "mine", 4));
        train_up_to(&s, (int64_t)run + 3);
        REQUIRE_OK(sw_saver_wait(s.saver));
        session_end(&s);
    }
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

/* The first part has the counters, which every rank needs. */
TEST(a_rank_opens_only_the_parts_that_it_needs)
{
    session s = session_in_new_folder((sw_saver_options){0});
    save_at(&s, 1);
    session_end(&s);
    opened_parts = 0;
    REQUIRE_OK(session_begin(&s));
    CHECK(opened_parts == (1U | 1U << sw_context_rank(s.context)), "it opened the parts %#x", opened_parts);
    session_close(&s);
}

static sw_path file_of(const sw_path *folder, int step, const char *name)
{
    sw_path path;
    char rest[96];
    snprintf(rest, sizeof rest, "checkpoints/step-%d/%s", step, name);
    REQUIRE_OK(sw_path_join(&path, folder->text, rest));
    return path;
}

static void copy_checkpoint(const sw_path *from, const sw_path *to, int step)
{
    sw_path target = file_of(to, step, "");
    REQUIRE_OK(sw_make_folder(target.text));
    for (int i = -2; i < 4; i++) {
        sw_part_name part = sw_part_name_of(i);
        const char *name = i == -2 ? SW_MANIFEST_FILE : i == -1 ? SW_CALLER_FILE : part.text;
        REQUIRE_OK(sw_file_copy(file_of(from, step, name).text, target.text, name));
    }
}

static void cut_short(const session *s, const sw_path *folder, int step)
{
    REQUIRE_OK(sw_agree(s->context, SW_OK));
    if (sw_context_rank(s->context) == 0)
        CU_ASSERT_FATAL(truncate(file_of(folder, step, sw_part_name_of(2).text).text, 100) == 0);
}

static void expect_resumed(session *s, int64_t step)
{
    REQUIRE_OK(session_begin(s));
    CHECK(sw_trainer_n_steps(s->trainer) == step, "it resumes at step %lld",
          (long long)sw_trainer_n_steps(s->trainer));
}

static sw_status read_a_weight(const session *s)
{
    return sw_checkpoint_read(s->latest, sw_value_name(*s->graph->parameters.at), "weight", 0, 1,
                              &(float){0});
}

TEST(a_copy_of_the_folder_is_neither_trusted_nor_written)
{
    session s = session_in_new_folder((sw_saver_options){0});
    const sw_path *real = s.folder;
    sw_path copy = make_folder(s.context);
    save_at(&s, 1);
    save_at(&s, 2);
    session_end(&s);
    for (int step = 1; step <= 2 && sw_context_rank(s.context) == 0; step++)
        copy_checkpoint(real, &copy, step);
    s.folder = folder_of(s.context, 0x4, real, &copy);

    /* The copy's second checkpoint is whole, and rank 0's is not. */
    cut_short(&s, real, 2);
    expect_resumed(&s, 1);
    REQUIRE_OK(read_a_weight(&s));
    save_at(&s, 2);
    session_end(&s);

    /* Now it is the other way round. */
    cut_short(&s, &copy, 2);
    expect_resumed(&s, 2);
    if (s.folder == &copy)
        CHECK_FAILS(read_a_weight(&s), SW_ERR_IO, "read it on rank 0");
    save_at(&s, 3);
    CHECK(strcmp(checkpoints_of(&copy), "step-1 step-2") == 0, "the copy has %s", checkpoints_of(&copy));
    remove_folder(s.context, &copy);
    s.folder = real;
    session_close(&s);
}

TEST(a_chunk_that_is_damaged_or_unreadable_fails_all_ranks)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, .folder = folder_of(context, 0xe, &folder, &NOWHERE)};
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    submit_up_to(&s, 2);
    damages_a_chunk = sw_context_rank(context) == 0;
    REQUIRE_OK(sw_saver_save(s.saver, s.trainer, NULL, 0));
    CHECK_FAILS(sw_saver_wait(s.saver), SW_ERR_IO, "of rank 1's part were damaged on their way");
    session_expect_checkpoints(&s, "step-1");
    session_end(&s);

    damages_a_chunk = sw_context_rank(context) == 2;
    CHECK_FAILS(session_begin(&s), SW_ERR_IO, "damaged on their way from rank 0");
    REQUIRE_OK(sw_checkpoint_load(s.latest, s.trainer));

    /* Rank 0 fails to read the others' values, and then a part's header. No rank is left waiting. */
    opened_parts = 0;
    opens_parts_once = true;
    CHECK_FAILS(sw_checkpoint_load(s.latest, s.trainer), SW_ERR_IO, "the disk has gone");
    opens_parts_once = false;
    if (sw_context_rank(context) == 0)
        unlink(file_of(&folder, 1, sw_part_name_of(3).text).text);
    CHECK_FAILS(sw_checkpoint_load(s.latest, s.trainer), SW_ERR_IO, "part-00003.safetensors");
    s.folder = &folder;
    session_close(&s);
}

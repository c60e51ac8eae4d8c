/* Training while parts are on their way to rank 0. Runs on four ranks, of which only rank 0 sees the folder.
 * The linker's --wrap stands for a link that stops after some chunks, and for a host that is short of memory.
 */
#include "tests/checkpoints/session.h"

#include "base/clock.h"
#include "base/random.h"
#include "tasks/checkpoint/interval.h"
#include "tasks/checkpoint/saver.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* With AdamW's state, a quarter of the table is eleven and a half chunks. */
enum { ROWS = 63000, COLUMNS = 32, PART_CHUNKS = 12, N_RANKS = 4, UNLIMITED = -1 };

/* A test that would hang opens the link after this long, and fails. */
static const double PATIENCE_S = 30;

static atomic_int n_passing = UNLIMITED, n_spare_chunks = UNLIMITED;
static atomic_bool is_stopped, has_timed_out, opens_for_a_waiter;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
sw_message __real_sw_chunk_answer(int index, int peer, bool send, int64_t bytes),
    __wrap_sw_chunk_answer(int index, int peer, bool send, int64_t bytes);
int64_t __real_sw_available_memory_bytes(void), __wrap_sw_available_memory_bytes(void);
void __real_sw_memory_loans_await(void), __wrap_sw_memory_loans_await(void);
sw_chunk *__real_sw_chunks_create(int n), *__wrap_sw_chunks_create(int n);
__attribute__((weak)) void AnnotateBenignRaceSized(const char *file, int line, const volatile void *address,
                                                   size_t bytes, const char *description);

/* ThreadSanitizer takes each word that MPI delivers for a race, and would need minutes to suppress them all.
 */
sw_chunk *__wrap_sw_chunks_create(int n)
{
    sw_chunk *chunks = __real_sw_chunks_create(n);
    if (AnnotateBenignRaceSized)
        AnnotateBenignRaceSized(__FILE__, __LINE__, chunks, (size_t)n * sizeof *chunks, "written by MPI");
    return chunks;
}

sw_message __wrap_sw_chunk_answer(int index, int peer, bool send, int64_t bytes)
{
    for (double start_s = sw_now_s(); send && n_passing == 0 && !has_timed_out; sw_sleep_s(1e-3)) {
        is_stopped = true;
        has_timed_out = sw_now_s() - start_s > PATIENCE_S;
    }
    if (send && n_passing > 0)
        n_passing--;
    return __real_sw_chunk_answer(index, peer, send, bytes);
}

int64_t __wrap_sw_available_memory_bytes(void)
{
    return n_spare_chunks == UNLIMITED ? __real_sw_available_memory_bytes()
                                       : (int64_t)n_spare_chunks * SW_CHUNK_BYTES * 2 * N_RANKS;
}

void __wrap_sw_memory_loans_await(void)
{
    if (atomic_exchange(&opens_for_a_waiter, false))
        n_passing = UNLIMITED;
    __real_sw_memory_loans_await();
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool uploads(const session *s)
{
    return sw_context_rank(s->context) > 0;
}

static void train(session *s, int n_steps, sw_step_result *result)
{
    *result = (sw_step_result){.size = sizeof *result};
    for (int i = 0; i < n_steps; i++) {
        int32_t id = (int32_t)(sw_random(1, (uint64_t)sw_trainer_n_steps(s->trainer)) % ROWS), target = 1;
        REQUIRE_OK(sw_trainer_step(s->trainer, N_RANKS, (const void *[]){&id, &target}, result));
    }
}

static session begin_with_table(void)
{
    static sw_path folder;
    session s = {context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_MESH=shard", false), .folder = &folder};
    folder = make_folder(s.context);
    REQUIRE_OK(sw_graph_create(&s.graph));
    sw_value *ids = sw_input(s.graph, "ids", SW_I32, SW_SHAPE(1));
    sw_value *targets = sw_input(s.graph, "targets", SW_I32, SW_SHAPE(1));
    sw_value *table = sw_parameter(s.graph, "table", SW_SHAPE(ROWS, COLUMNS), sw_init_normal(0, 1));
    sw_value *logits = sw_embedding(s.graph, table, ids);
    REQUIRE_OK(sw_graph_set_loss(s.graph, sw_cross_entropy(s.graph, logits, targets)));
    const sw_trainer_options options = {sizeof options, .batch = N_RANKS, .precision = SW_PRECISION_FP32};
    REQUIRE_OK(sw_trainer_create(s.context, s.graph, &options, &s.trainer));
    REQUIRE_OK(sw_saver_open(s.context, uploads(&s) ? "/dev/null/run" : folder.text, NULL, &s.saver, NULL));
    train(&s, 1, &(sw_step_result){0});
    return s;
}

static uint32_t digest_state(const session *s)
{
    static float values[ROWS * COLUMNS];
    static const char *const contents[] = {"weight", "exp_avg", "exp_avg_sq"};
    uint32_t digest = 0;
    for (size_t i = 0; i < SW_COUNT(contents); i++) {
        REQUIRE_OK(sw_trainer_read_content(s->trainer, *s->graph->parameters.at, contents[i], 0,
                                           SW_COUNT(values), values));
        digest = sw_checksum_extend(digest, values, sizeof values);
    }
    return digest;
}

static void begin_save(session *s, int n_chunks_that_pass)
{
    is_stopped = has_timed_out = false;
    n_passing = n_chunks_that_pass;
    REQUIRE_OK(sw_saver_save(s->saver, s->trainer, NULL, 0));
}

static void await_stopped_link(const session *s)
{
    for (double start_s = sw_now_s(); uploads(s) && !is_stopped; sw_sleep_s(1e-3))
        CU_ASSERT_FATAL(sw_now_s() - start_s < PATIENCE_S);
}

static void end_save(session *s)
{
    REQUIRE_OK(sw_agree(s->context, SW_OK));
    n_passing = n_spare_chunks = UNLIMITED;
    REQUIRE_OK(sw_saver_wait(s->saver));
    CHECK(!has_timed_out, "the program waited for the link");
    CHECK(sw_memory_loans_bytes() == 0, "%lld bytes are still borrowed", (long long)sw_memory_loans_bytes());
}

static int64_t count_resident_bytes(const sw_spool *spool)
{
    unsigned char pages[PART_CHUNKS * SW_CHUNK_BYTES / 4096] = {0};
    CU_ASSERT_FATAL(!spool->ring || mincore(spool->ring, (size_t)spool->capacity, pages) == 0);
    int64_t n = 0;
    for (size_t i = 0; i < SW_COUNT(pages); i++)
        n += pages[i] & 1;
    return n * sysconf(_SC_PAGESIZE);
}

TEST(training_waits_only_for_the_chunks_that_the_spool_cannot_hold)
{
    static const struct {
        int n_spare_chunks, capacity, n_passing;
    } cases[] = {{UNLIMITED, PART_CHUNKS, 0},
                 {UNLIMITED, PART_CHUNKS, 8},
                 {5, 5, PART_CHUNKS - 5},
                 {1, 1, PART_CHUNKS - 1},
                 {0, 0, UNLIMITED}};
    session s = begin_with_table();
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        int64_t step = sw_trainer_n_steps(s.trainer);
        uint32_t digest = digest_state(&s);
        n_spare_chunks = cases[i].n_spare_chunks;
        begin_save(&s, cases[i].n_passing);
        train(&s, 4, &(sw_step_result){0});
        if (cases[i].n_passing != UNLIMITED) {
            await_stopped_link(&s);
            sw_saver_info info = {.size = sizeof info};
            REQUIRE_OK(sw_saver_describe(s.saver, &info));
            CHECK(info.newest_step < step, "case %zu: the save ended before the steps", i);
            int64_t bytes = has_timed_out ? 0 : count_resident_bytes(&s.saver->save.spool);
            CHECK(sw_memory_loans_bytes() ==
                          (uploads(&s) ? (int64_t)cases[i].capacity * SW_CHUNK_BYTES : 0) &&
                      bytes <= (int64_t)(PART_CHUNKS - cases[i].n_passing) * SW_CHUNK_BYTES,
                  "case %zu borrows %lld bytes and holds %lld", i, (long long)sw_memory_loans_bytes(),
                  (long long)bytes);
        }
        end_save(&s);

        sw_checkpoint *saved;
        REQUIRE_OK(sw_saver_find(s.saver, step, &saved));
        REQUIRE_OK(sw_checkpoint_load(saved, s.trainer));
        sw_checkpoint_destroy(saved);
        CHECK(sw_trainer_n_steps(s.trainer) == step && digest_state(&s) == digest, "case %zu has other bits",
              i);
        train(&s, 1, &(sw_step_result){0});
    }
    session_close(&s);
}

TEST(a_request_for_the_spools_memory_waits_and_is_granted)
{
    session s = begin_with_table();
    begin_save(&s, 0);
    await_stopped_link(&s);
    int64_t spool_bytes = sw_memory_loans_bytes();
    opens_for_a_waiter = true;
    if (uploads(&s)) {
        REQUIRE_OK(sw_memory_check(SW_MIB, "a little"));
        CHECK(opens_for_a_waiter, "a request that fits has waited");
        REQUIRE_OK(sw_memory_check(sw_memory_room_at_once() + spool_bytes / 2, "much"));
        CHECK(sw_memory_loans_bytes() == 0, "the same memory is granted twice");
    }
    opens_for_a_waiter = false;
    end_save(&s);
    session_close(&s);
}

TEST(the_stop_file_is_seen_during_an_upload)
{
    session s = begin_with_table();
    begin_save(&s, 0);
    await_stopped_link(&s);
    REQUIRE_OK(sw_agree(s.context, SW_OK));
    if (!uploads(&s))
        fclose(fopen(s.saver->stop_file.text, "we"));
    for (sw_step_result result = {0}; !result.should_stop;)
        train(&s, 1, &result);
    end_save(&s);
    session_close(&s);
}

/* An upload of up to an hour takes from none to all of the time away from training. */
TEST(the_interval_follows_what_an_upload_costs)
{
    for (uint64_t seed = 0; seed < 1000; seed++) {
        double save_s = pow(3600, (double)(sw_random(seed, 0) % 1001) / 1000);
        double step_s = save_s / (double)(1 + sw_random(seed, 1) % 300);
        double lost_s = save_s * (double)(sw_random(seed, 2) % 11) / 10;
        int64_t n_steps = (int64_t)((save_s - lost_s) / step_s);
        double interval_s = sw_next_interval_s(0, sw_upload_cost_s(save_s, n_steps, step_s));
        CHECK(lost_s < 0.02 * interval_s && interval_s >= 4 * save_s, "%g s of %g are lost every %g s",
              lost_s, save_s, interval_s);
        CHECK(interval_s <= fmax(4 * save_s, 65 * fmin(lost_s + step_s, save_s)),
              "%g s are at risk to spare %g s", interval_s, lost_s);
    }
}

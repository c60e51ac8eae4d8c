/* The saver against a disk that is slow or fails, through the linker's --wrap. Runs on one rank and on four.
 */
#include "tests/checkpoints/session.h"

#include "base/clock.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/lock.h"
#include "tests/optimizers/network.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static const char *const ONE_WORKER = "SHARDWEAVE_WORKERS=1";

/* These act on the saver's thread alone. */
static atomic_int n_until_failure; /* 0 lets all succeed */
static atomic_bool writes_are_slow, syncs_are_held;

static bool is_saver(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strcmp(name, "sw-saver") == 0;
}

static bool must_fail(void)
{
    if (!is_saver() || n_until_failure == 0 || --n_until_failure > 0)
        return false;
    errno = ENOSPC;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
ssize_t __real_write(int file, const void *data, size_t bytes),
    __wrap_write(int file, const void *data, size_t bytes);
int __real_fsync(int file), __wrap_fsync(int file);
int __real_rename(const char *from, const char *to), __wrap_rename(const char *from, const char *to);

ssize_t __wrap_write(int file, const void *data, size_t bytes)
{
    if (writes_are_slow && is_saver())
        sw_sleep_s(1e-3);
    return must_fail() ? -1 : __real_write(file, data, bytes);
}

int __wrap_fsync(int file)
{
    while (syncs_are_held && is_saver())
        sw_sleep_s(1e-3);
    return must_fail() ? -1 : __real_fsync(file);
}

int __wrap_rename(const char *from, const char *to)
{
    return must_fail() ? -1 : __real_rename(from, to);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool is_last_rank(const session *s)
{
    return sw_context_rank(s->context) == sw_context_n_ranks(s->context) - 1;
}

TEST(training_goes_on_during_a_save_and_does_not_leak_into_it)
{
    static state wanted, got;
    session s = session_in_new_folder((sw_saver_options){0});
    submit_up_to(&s, 2);
    read_state(&s, &wanted);
    writes_are_slow = true;
    syncs_are_held = is_last_rank(&s);
    char mine[] = "the caller's\0bytes";
    REQUIRE_OK(sw_saver_save(s.saver, s.trainer, mine, sizeof mine));
    mine[0] = 'T';
    train_up_to(&s, 6);
    CHECK(!strstr(checkpoints_of(s.folder), " step-2") && *checkpoints_of(s.folder) == '.',
          "published before it was synced");
    REQUIRE_OK(sw_agree(s.context, SW_OK));
    writes_are_slow = syncs_are_held = false;
    session_end(&s);

    REQUIRE_OK(session_begin(&s));
    read_state(&s, &got);
    CHECK(same_state(&wanted, &got), "the checkpoint is not of step 2");
    sw_checkpoint_info info = {.size = sizeof info};
    REQUIRE_OK(sw_checkpoint_describe(s.latest, &info));
    CHECK(info.caller_bytes == sizeof mine &&
              memcmp(info.caller_data, "the caller's\0bytes", sizeof mine) == 0,
          "the caller's data came back as '%s'", (const char *)info.caller_data);
    CHECK(info.step == 2 && info.n_ranks == sw_context_n_ranks(s.context) && !info.warning,
          "wrong description");
    session_close(&s);
}

/* This network has a scalar, a parameter of three axes, and units too small for every rank to have a row. */
TEST(parameters_of_any_shape_come_back)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_saver *saver = NULL;
    sw_checkpoint *checkpoint = NULL;
    const sw_trainer_options options = {.optimizer = "adafactor"};
    sw_path folder = make_folder(context);
    network first = network_create(context, NULL, options), second = network_create(context, NULL, options);
    REQUIRE_OK(sw_saver_open(context, folder.text, NULL, &saver, NULL));
    network_train(&first, 0, 2);
    REQUIRE_OK(sw_saver_save(saver, first.trainer, NULL, 0));
    REQUIRE_OK(sw_saver_wait(saver));
    REQUIRE_OK(sw_checkpoint_open(context, folder.text, &checkpoint));
    network_train(&second, 5, 6);
    REQUIRE_OK(sw_checkpoint_load(checkpoint, second.trainer));
    network_train(&first, 2, 4);
    network_train(&second, 2, 4);
    values wanted = network_read(&first, "weight"), got = network_read(&second, "weight");
    CHECK(same_values(&wanted, &got), "the weights differ");
    sw_checkpoint_destroy(checkpoint);
    sw_saver_destroy(saver);
    network_destroy(&first);
    network_destroy(&second);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(the_newest_few_are_kept)
{
    session s = session_in_new_folder((sw_saver_options){.keep = 2});
    save_at(&s, 0);
    save_at(&s, 9);
    save_at(&s, 9);
    session_expect_checkpoints(&s, "step-0 step-9");
    save_at(&s, 10);
    session_expect_checkpoints(&s, "step-9 step-10");
    session_close(&s);
}

/* One rank's calls fail in turn, until a save makes no more. */
static void fail_each_call(session *s, int rank, int stride)
{
    for (int n = 1;; n += stride) {
        int64_t step = sw_trainer_n_steps(s->trainer);
        n_until_failure = sw_context_rank(s->context) == rank ? n : 0;
        submit_up_to(s, step + 1);
        REQUIRE_OK(sw_saver_save(s->saver, s->trainer, "mine", 4));
        sw_status status = sw_saver_wait(s->saver);
        int failing = atomic_exchange(&n_until_failure, 0);
        if (status == SW_OK) {
            CHECK(n > 8, "a save makes only %d calls", n);
            CHECK(failing > 0 || sw_context_rank(s->context) != rank ||
                      strchr(checkpoints_of(s->folder), ' '),
                  "the failure of call %d went unnoticed", n); /* an old one that stays is no failure */
            return;
        }
        CHECK_FAILS(status, SW_ERR_IO, "No space left on device");
        CHECK_FAILS(status, SW_ERR_IO, "was not saved (the earlier ones are whole, up to step");
        if (rank > 0)
            CHECK_FAILS(status, SW_ERR_IO, "rank 3 on ");
        sw_checkpoint *whole = NULL;
        sw_checkpoint_info info = {.size = sizeof info};
        REQUIRE_OK(sw_checkpoint_open(s->context, s->folder->text, &whole));
        REQUIRE_OK(sw_checkpoint_describe(whole, &info));
        CHECK(!info.warning, "after call %d failed: %s", n, info.warning);
        sw_checkpoint_destroy(whole);
        CHECK(*checkpoints_of(s->folder) == 's', "call %d left %s", n, checkpoints_of(s->folder));
    }
}

TEST(a_save_that_fails_says_so_and_leaves_the_earlier_ones)
{
    session s = session_in_new_folder((sw_saver_options){.keep = 1});
    save_at(&s, 1);
    int n_ranks = sw_context_n_ranks(s.context);
    fail_each_call(&s, n_ranks - 1, n_ranks == 1 ? 1 : 7);
    session_close(&s);
}

/* Within seconds, as the thread looks ten times in each. */
static sw_step_result train_until_asked(session *s)
{
    sw_step_result result = {0};
    for (int i = 0; i < 2000 && !result.should_save && !result.should_stop; i++) {
        sw_sleep_s(5e-3);
        result = train_up_to(s, sw_trainer_n_steps(s->trainer) + 1);
    }
    return result;
}

TEST(the_steps_tell_of_a_failed_save_until_it_is_heard)
{
    session s = session_in_new_folder((sw_saver_options){0});
    n_until_failure = is_last_rank(&s);
    REQUIRE_OK(sw_saver_save(s.saver, s.trainer, NULL, 0));
    CHECK(train_until_asked(&s).should_save && train_until_asked(&s).should_save, "no step told");
    CHECK_FAILS(sw_saver_save(s.saver, s.trainer, NULL, 0), SW_ERR_IO,
                "step 0 was not saved (there is no earlier");
    CHECK(!train_up_to(&s, sw_trainer_n_steps(s.trainer) + 1).should_save, "a step still tells");
    save_at(&s, sw_trainer_n_steps(s.trainer));
    session_close(&s);
}

TEST(the_interval_and_the_stop_file_reach_every_rank)
{
    double start_s = sw_now_s();
    session s = session_in_new_folder((sw_saver_options){.interval_s = 0.3});
    sw_step_result result = train_until_asked(&s);
    CHECK(result.should_save && !result.should_stop && sw_now_s() - start_s > 0.3, "asked at the wrong time");
    session_end(&s);

    s.saving.interval_s = 0;
    REQUIRE_OK(session_begin(&s));
    sw_path stop;
    REQUIRE_OK(sw_path_join(&stop, s.folder->text, "STOP"));
    if (is_last_rank(&s))
        close(creat(stop.text, 0666));
    result = train_until_asked(&s);
    CHECK(result.should_stop && !result.should_save, "the file was not seen");
    session_end(&s);
    REQUIRE_OK(session_begin(&s));
    CHECK(!sw_path_exists(stop.text) && !train_up_to(&s, 1).should_stop, "the request outlived its saver");
    if (is_last_rank(&s))
        sw_request_stop();
    CHECK(train_up_to(&s, 2).should_stop, "one rank's request was not heard");
    session_close(&s);
}

TEST(calls_out_of_order_are_refused)
{
    session s = session_in_new_folder((sw_saver_options){0});
    sw_saver *second = NULL;
    tiny_batch batch;
    tiny_batch_fill(&batch, s.trainer, TINY_BATCH, 0);
    REQUIRE_OK(sw_saver_check(s.saver, s.trainer));
    REQUIRE_OK(sw_trainer_backward(s.trainer, TINY_BATCH, batch.inputs, NULL));
    CHECK_FAILS(sw_saver_save(s.saver, s.trainer, NULL, 0), SW_ERR_STATE, "call sw_trainer_update() first");
    REQUIRE_OK(sw_trainer_update(s.trainer, NULL));
    CHECK_FAILS(sw_saver_save(s.saver, NULL, NULL, 0), SW_ERR_ARGUMENT, "is NULL");
    CHECK_FAILS(sw_saver_save(s.saver, s.trainer, NULL, 1), SW_ERR_ARGUMENT, "is NULL");
    save_at(&s, 2);
    session_end(&s);
    CHECK_FAILS(sw_saver_open(s.context, s.folder->text, NULL, &second, NULL), SW_ERR_STATE,
                "already holds a checkpoint, of step 2");

    session fresh = {.context = s.context};
    REQUIRE_OK(session_begin(&s));
    REQUIRE_OK(session_begin(&fresh));
    CHECK_FAILS(sw_saver_save(s.saver, fresh.trainer, NULL, 0), SW_ERR_STATE, "load that first");
    session_end(&fresh);
    session_expect_checkpoints(&s, "step-2");
    session_close(&s);
}

static void *release_lock_late(void *lock)
{
    sw_sleep_s(2.2); /* a saver without patience of its own has given up by then */
    sw_lock_release(lock);
    return NULL;
}

TEST(a_patient_saver_outlasts_the_job_that_holds_the_lock)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    sw_saver *saver = NULL;
    sw_saver_options options = {.size = sizeof options, .lock_patience_s = -1};
    CHECK_FAILS(sw_saver_open(context, folder.text, &options, &saver, NULL), SW_ERR_ARGUMENT,
                "lock_patience_s");
    if (sw_context_n_ranks(context) == 1) {
        sw_lock lock;
        pthread_t holder;
        REQUIRE_OK(sw_lock_take(&lock, folder.text, 0));
        CU_ASSERT_FATAL(pthread_create(&holder, NULL, release_lock_late, &lock) == 0);
        options.lock_patience_s = 60;
        REQUIRE_OK(sw_saver_open(context, folder.text, &options, &saver, NULL));
        pthread_join(holder, NULL);
        sw_saver_destroy(saver);
    }
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(a_disk_that_fails_under_other_ranks_parts_fails_the_save)
{
    static const sw_path nowhere = {"/dev/null/run"};
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, sw_context_rank(context) == 0 ? &folder : &nowhere, .saving.keep = 1};
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    s.folder = &folder;
    if (sw_context_n_ranks(context) > 1)
        fail_each_call(&s, 0, 3);
    session_close(&s);
}

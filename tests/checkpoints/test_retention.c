/* Which checkpoints a saver keeps when training goes wrong, and how often it takes them by itself. */
#include "tests/checkpoints/session.h"

#include "base/random.h"
#include "tasks/checkpoint/interval.h"

#include <math.h>

static void expect_checkpoints(const session *s, const char *names)
{
    REQUIRE_OK(sw_saver_wait(s->saver));
    session_expect_checkpoints(s, names);
}

static sw_status give_nan(void *user, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    (void)user, (void)parameter, (void)first;
    for (int64_t i = 0; i < count; i++)
        out[i] = NAN;
    return SW_OK;
}

TEST(skipped_steps_do_not_push_out_the_last_sound_checkpoint)
{
    session s = session_in_new_folder((sw_saver_options){0});
    save_at(&s, 1);
    save_at(&s, 2);
    train_up_to(&s, 3);
    REQUIRE_OK(sw_trainer_fill(s.trainer, NULL, give_nan, NULL));
    for (int64_t step = 3; step <= 8; step++)
        save_at(&s, step);
    expect_checkpoints(&s, "step-2 step-7 step-8");

    sw_checkpoint *found = NULL;
    sw_checkpoint_info info = {.size = sizeof info};
    REQUIRE_OK(sw_saver_find(s.saver, 7, &found));
    REQUIRE_OK(sw_checkpoint_describe(found, &info));
    CHECK(info.step == 7 && info.n_not_finite == 4, "step %d has %d", (int)info.step, (int)info.n_not_finite);
    sw_checkpoint_destroy(found);
    REQUIRE_OK(sw_saver_find(s.saver, 1, &found));
    CHECK(!found, "a checkpoint before the first");

    REQUIRE_OK(sw_saver_remove_after(s.saver, 2));
    expect_checkpoints(&s, "step-2");
    REQUIRE_OK(sw_saver_find(s.saver, INT64_MAX, &found));
    REQUIRE_OK(sw_checkpoint_load(found, s.trainer));
    sw_checkpoint_destroy(found);
    CHECK(!train_up_to(&s, 3).skipped, "the run did not recover");
    save_at(&s, 3);
    expect_checkpoints(&s, "step-2 step-3");
    session_close(&s);
}

TEST(an_older_checkpoint_stays_until_the_newest_is_known_to_be_sound)
{
    session s = session_in_new_folder((sw_saver_options){.keep = 1});
    sw_saver_set_sound_step(s.saver, 0);
    for (int64_t step = 1; step <= 3; step++)
        save_at(&s, step);
    expect_checkpoints(&s, "step-1 step-3");
    sw_saver_set_sound_step(s.saver, 2);
    expect_checkpoints(&s, "step-1 step-3");
    sw_saver_set_sound_step(s.saver, 3);
    expect_checkpoints(&s, "step-3");
    session_close(&s);
}

TEST(spared_checkpoints_are_neither_removed_nor_counted)
{
    session s = session_in_new_folder((sw_saver_options){.keep = 2, .spares_until = 2});
    for (int64_t step = 1; step <= 6; step++)
        save_at(&s, step);
    expect_checkpoints(&s, "step-1 step-2 step-5 step-6");
    sw_saver_info info = {.size = sizeof info};
    REQUIRE_OK(sw_saver_check(s.saver, s.trainer));
    REQUIRE_OK(sw_saver_describe(s.saver, &info));
    CHECK(info.newest_step == 6 && info.n_found == 2 && info.checkpoint_bytes > 0, "step %d, %d found",
          (int)info.newest_step, (int)info.n_found);
    session_close(&s);
}

/* A save takes from a millisecond to an hour, and varies fourfold within a run. */
TEST(the_chosen_interval_keeps_saving_under_two_percent)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        double usual_s = 1e-3 * pow(3.6e6, (double)(sw_random(seed, 0) % 1001) / 1000);
        double first_s = sw_first_interval_s((int64_t)(usual_s * 1e9)), age_s = first_s, saving_s = 0;
        CHECK(first_s >= 1 && first_s <= 600, "the first save comes after %g s", first_s);
        for (uint64_t i = 1; i <= 50; i++) {
            double save_s = usual_s * (0.5 + (double)(sw_random(seed, i) % 151) / 100);
            double interval_s = sw_next_interval_s(age_s, save_s);
            CHECK(interval_s <= fmax(fmin(age_s, 600), 100 * save_s), "%g s are at risk after %g s",
                  interval_s, age_s);
            age_s += interval_s;
            saving_s += save_s;
            CHECK(saving_s < 0.02 * age_s, "saving took %g of %g s", saving_s, age_s);
        }
    }
}

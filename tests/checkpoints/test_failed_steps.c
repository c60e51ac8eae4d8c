/* Steps that fail: each failure comes out once, and leaves the state of the last good step. */
#include "tests/checkpoints/session.h"

#include <math.h>

static const char ONE_WORKER[] = "SHARDWEAVE_WORKERS=1", BAD_ID[] = "holds 211";

/* Submits the next step's batch. If it `is_bad`, the last rank has an id that is out of range. */
static sw_status submit_next(session *s, bool is_bad, sw_ticket *ticket)
{
    tiny_batch batch;
    tiny_batch_fill(&batch, s->trainer, TINY_BATCH, (int)sw_trainer_n_steps(s->trainer));
    if (is_bad && sw_context_rank(s->context) == sw_context_n_ranks(s->context) - 1)
        *(int32_t *)batch.inputs[0] = TINY_VOCABULARY;
    return sw_trainer_submit(s->trainer, TINY_BATCH, batch.inputs, ticket);
}

static void check_ends_unbroken(session *s, int64_t last)
{
    static state got, wanted;
    session unbroken = {.context = s->context};
    REQUIRE_OK(session_begin(&unbroken));
    train_up_to(&unbroken, last);
    read_state(&unbroken, &wanted);
    session_end(&unbroken);
    train_up_to(s, last);
    read_state(s, &got);
    CHECK(same_state(&got, &wanted), "the run does not end with the bits of one that never failed");
}

typedef enum later_call {
    SUBMIT,
    EVALUATE,
    BACKWARD,
    READ,
    READ_SHARD,
    SAVE,
    CHECKPOINT,
    N_CALLS
} later_call;

static sw_status make_later_call(session *s, later_call which)
{
    const sw_value *gain = sw_graph_find_parameter(s->graph, "head.gain");
    float values[TINY_WIDTH];
    tiny_batch batch;
    tiny_batch_fill(&batch, s->trainer, TINY_BATCH, 0);
    sw_path file;
    REQUIRE_OK(sw_path_join(&file, s->folder->text, "weights.safetensors"));
    switch (which) {
    case SUBMIT:
        return submit_next(s, false, NULL);
    case EVALUATE:
        return sw_trainer_evaluate(s->trainer, TINY_BATCH, batch.inputs, NULL);
    case BACKWARD:
        return sw_trainer_backward(s->trainer, TINY_BATCH, batch.inputs, NULL);
    case READ:
        return sw_trainer_read(s->trainer, gain, 0, TINY_WIDTH, values);
    case READ_SHARD:
        return sw_trainer_read_shard(s->trainer, gain, "weight", values);
    case SAVE:
        return sw_trainer_save(s->trainer, file.text, SW_F32);
    default:
        return sw_saver_save(s->saver, s->trainer, NULL, 0);
    }
}

TEST(a_failed_step_that_nobody_waits_for_fails_a_later_call)
{
    /* The trace has room for each step once, though their numbers repeat. */
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TRACE=/dev/null", false);
    sw_path folder = make_folder(context);
    session s = {context, .folder = &folder};
    REQUIRE_OK(session_begin(&s));
    for (later_call which = 0; which < N_CALLS; which++) {
        submit_up_to(&s, which + 1);
        REQUIRE_OK(submit_next(&s, true, NULL));
        REQUIRE_OK(submit_next(&s, false, NULL));
        CHECK_FAILS(make_later_call(&s, which), SW_ERR_ARGUMENT, BAD_ID);
        CHECK(sw_trainer_n_steps(s.trainer) == which + 1, "after call %d the trainer is at step %lld", which,
              (long long)sw_trainer_n_steps(s.trainer));
    }
    check_ends_unbroken(&s, N_CALLS + 1);
    session_end(&s);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(a_checkpoint_after_a_failed_step_is_that_of_the_last_good_one)
{
    sw_context *context = context_with(ONE_WORKER, false);
    sw_path folder = make_folder(context);
    session s = {context, .folder = &folder};
    REQUIRE_OK(session_begin(&s));
    sw_ticket failed, behind;
    submit_up_to(&s, 2);
    REQUIRE_OK(submit_next(&s, true, &failed));
    REQUIRE_OK(submit_next(&s, false, &behind));
    CHECK_FAILS(sw_trainer_wait(s.trainer, failed, NULL), SW_ERR_ARGUMENT, BAD_ID);
    REQUIRE_OK(sw_saver_save(s.saver, s.trainer, NULL, 0));
    CHECK_FAILS(sw_trainer_wait(s.trainer, behind, NULL), SW_ERR_ARGUMENT, "not taken");
    REQUIRE_OK(sw_saver_wait(s.saver));
    CHECK(strcmp(checkpoints_of(&folder), "step-2") == 0, "the checkpoints are '%s'",
          checkpoints_of(&folder));
    session_end(&s);
    REQUIRE_OK(session_begin(&s));
    check_ends_unbroken(&s, 4);
    session_end(&s);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(a_failed_step_that_one_rank_waits_for_reaches_the_others)
{
    sw_context *context = context_with(ONE_WORKER, false);
    session s = {.context = context};
    REQUIRE_OK(session_begin(&s));
    sw_ticket failed;
    REQUIRE_OK(submit_next(&s, true, &failed));
    if (sw_context_rank(context) == 0)
        CHECK_FAILS(sw_trainer_wait(s.trainer, failed, NULL), SW_ERR_ARGUMENT, BAD_ID);
    REQUIRE_OK(submit_next(&s, false, NULL));
    if (sw_context_n_ranks(context) > 1)
        CHECK_FAILS(submit_next(&s, false, NULL), SW_ERR_ARGUMENT, BAD_ID);
    check_ends_unbroken(&s, 2);
    session_end(&s);
    sw_context_destroy(context);
}

TEST(the_failed_step_after_twenty_that_are_not_finite_counts)
{
    sw_context *context = context_with(ONE_WORKER, false);
    session s = {.context = context};
    REQUIRE_OK(session_begin(&s));
    REQUIRE_OK(sw_trainer_write_content(s.trainer, sw_graph_find_parameter(s.graph, "head.gain"), "weight", 0,
                                        TINY_WIDTH, (float[TINY_WIDTH]){INFINITY}));
    submit_up_to(&s, 21);
    CHECK_FAILS(submit_next(&s, false, NULL), SW_ERR_NUMERIC, "20 steps in a row");
    CHECK(sw_trainer_n_steps(s.trainer) == 20, "the trainer is at step %lld",
          (long long)sw_trainer_n_steps(s.trainer));
    session_end(&s);
    sw_context_destroy(context);
}

/* A program that finalises MPI while it still has handles, as one whose destructors run last does. */
#include "tests/checkpoints/session.h"

#include "formats/checkpoint/folder.h"

#include <mpi.h>

#define CHECK_TOO_LATE(call) CHECK_FAILS(call, SW_ERR_STATE, "finalised MPI")

TEST(after_mpi_is_finalised_calls_fail_and_destroying_is_harmless)
{
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false), *another = NULL;
    sw_path folder = make_folder(context);
    session s = {context, .folder = &folder};
    REQUIRE_OK(session_begin(&s));
    const sw_value *gain = sw_graph_find_parameter(s.graph, "head.gain");
    sw_tensor *tensor = NULL;
    REQUIRE_OK(sw_trainer_read_tensor(s.trainer, gain, "weight", &tensor));
    submit_up_to(&s, 1);
    REQUIRE_OK(sw_saver_save(s.saver, s.trainer, NULL, 0));
    sw_ticket in_flight = submit_up_to(&s, 3);
    if (sw_context_rank(context) == 0) /* the others' steps must not end with their programs */
        REQUIRE_OK(sw_trainer_wait(s.trainer, in_flight, NULL));
    MPI_Finalize();

    float values[TINY_WIDTH];
    sw_trainer *trainer = NULL;
    sw_checkpoint *checkpoint = NULL;
    sw_saver *saver = NULL;
    CHECK_TOO_LATE(sw_agree(context, SW_OK));
    CHECK_TOO_LATE(sw_broadcast(context, values, sizeof values));
    CHECK_TOO_LATE(sw_trainer_step(s.trainer, 0, NULL, NULL));
    CHECK_TOO_LATE(sw_trainer_evaluate(s.trainer, 0, NULL, NULL));
    CHECK_TOO_LATE(sw_trainer_backward(s.trainer, 0, NULL, NULL));
    CHECK_TOO_LATE(sw_trainer_read(s.trainer, gain, 0, TINY_WIDTH, values));
    CHECK_TOO_LATE(sw_trainer_summarise(s.trainer, &(sw_summary){.size = sizeof(sw_summary)}));
    CHECK_TOO_LATE(sw_trainer_create(context, s.graph, NULL, &trainer));
    CHECK_TOO_LATE(sw_tensor_read(tensor, values));
    CHECK_TOO_LATE(sw_saver_save(s.saver, s.trainer, NULL, 0));
    CHECK_TOO_LATE(sw_saver_wait(s.saver));
    CHECK_TOO_LATE(sw_saver_open(context, folder.text, NULL, &saver, NULL));
    CHECK_TOO_LATE(sw_checkpoint_open(context, folder.text, &checkpoint));
    if (sw_context_rank(context) == 0) {
        CHECK(strcmp(checkpoints_of(&folder), "step-1") == 0, "the checkpoints are '%s'",
              checkpoints_of(&folder));
        sw_remove_tree(folder.text);
    }
    sw_context_destroy(context);
    session_end(&s);
    sw_tensor_destroy(tensor);
    CHECK_TOO_LATE(sw_context_create(NULL, &another));
}

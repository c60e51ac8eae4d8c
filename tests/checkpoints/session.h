/* A session: the tiny model, with dropout and clipping, as one job that resumes from a folder. */
#ifndef SW_TESTS_CHECKPOINTS_SESSION_H
#define SW_TESTS_CHECKPOINTS_SESSION_H

#include "formats/file.h"
#include "tests/unit/fixture.h"

/* Collective. A new one that all ranks share, and its removal. */
sw_path make_folder(sw_context *context);
void remove_folder(sw_context *context, const sw_path *folder);

/* The names in folder/checkpoints, hidden ones too, sorted and joined by spaces. Valid until the next call.
 */
const char *checkpoints_of(const sw_path *folder);

typedef struct session {
    /* Given. What the options leave at zero gets the session's own default. */
    sw_context *context;
    const sw_path *folder;
    const char *mesh;
    sw_trainer_options options;
    sw_saver_options saving;
    sw_resume_options resuming;
    int n_blocks;
    const char *frozen; /* a parameter */

    sw_graph *graph;
    sw_saver *saver;
    sw_checkpoint *latest;
    sw_trainer *trainer;
} session;

/* Opens the saver, makes the trainer and loads the latest checkpoint. End the session even after a failure.
 */
sw_status session_begin(session *s);
void session_end(session *s);

/* A session that has begun, with a context of one worker and a new folder. Closing it ends all three. */
session session_in_new_folder(sw_saver_options saving);
void session_close(session *s);

/* Collective. Checks what checkpoints_of() gives for the session's folder. */
void session_expect_checkpoints(const session *s, const char *names);

/* Submits the steps up to `last`, and does not wait. Returns the last one's ticket. */
sw_ticket submit_up_to(session *s, int64_t last);
sw_step_result train_up_to(session *s, int64_t last);

/* Trains, saves and waits for the disk. */
void save_at(session *s, int64_t step);

/* Every content of every parameter but the gradient, whole and end to end. */
typedef struct state {
    float at[20000];
    int64_t n;
} state;

void read_state(const session *s, state *out);
bool same_state(const state *a, const state *b);

#endif

/* How ranks fail together. */
#include "context/context.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>

/* Each rank brings these, and learns the maximum of each. The low bits of the first two carry the rank. */
enum { HIGHEST_CALL, LOWEST_CALL, FIRST_FAILED, DISSENT, N_WORDS };
enum { RANK_BITS = 24, DETAIL_BITS = 32 };

typedef struct sw_roll_call {
    int64_t words[N_WORDS];
    sw_pending *pending;
    struct sw_roll_call *next;
} sw_roll_call;

static const char *const doing[] = {
    [SW_IN_AGREE] = "is in sw_agree",
    [SW_IN_BROADCAST] = "is in sw_broadcast",
    [SW_IN_CREATE] = "creates a trainer",
    [SW_IN_STEP] = "submits a step",
    [SW_IN_BACKWARD] = "is in sw_trainer_backward",
    [SW_IN_UPDATE] = "is in sw_trainer_update",
    [SW_IN_EVALUATE] = "evaluates a batch",
    [SW_IN_FILL] = "sets a parameter",
    [SW_IN_READ] = "reads a parameter",
    [SW_IN_TENSOR] = "works on a tensor",
    [SW_IN_OPEN_SAVER] = "opens a saver",
    [SW_IN_CHECK_SAVER] = "checks a saver's folder",
    [SW_IN_SAVE] = "saves a checkpoint",
    [SW_IN_AWAIT_SAVE] = "awaits a checkpoint",
    [SW_IN_FIND_CHECKPOINT] = "looks for a checkpoint",
    [SW_IN_REMOVE_CHECKPOINTS] = "removes checkpoints",
    [SW_IN_RESUME] = "loads a checkpoint",
    [SW_IN_SUMMARY] = "asks for a summary",
    [SW_IN_TRACE] = "writes the trace",
    [SW_IN_DESTROY] = "destroys its trainer",
};

static void answer(sw_context *context, sw_call_kind call, uint64_t detail, sw_status status, int64_t *words)
{
    int64_t what = (int64_t)call << DETAIL_BITS | (uint32_t)(detail ^ detail >> DETAIL_BITS);
    context->call = call;
    words[HIGHEST_CALL] = what << RANK_BITS | context->rank;
    words[LOWEST_CALL] = -words[HIGHEST_CALL];
    words[FIRST_FAILED] = -(status == SW_OK ? context->n_ranks : context->rank);
    words[DISSENT] = false;
}

static sw_status compare_calls(const int64_t *words)
{
    int64_t low = -words[LOWEST_CALL], high = words[HIGHEST_CALL], rank_mask = (1 << RANK_BITS) - 1;
    if (low >> RANK_BITS == high >> RANK_BITS)
        return SW_OK;
    const char *one = doing[low >> (RANK_BITS + DETAIL_BITS)],
               *other = doing[high >> (RANK_BITS + DETAIL_BITS)];
    return sw_fail(
        SW_ERR_MISMATCH, "rank %d %s while rank %d %s%s; every rank must make the same collective calls",
        (int)(low & rank_mask), one, (int)(high & rank_mask), other,
        one != other               ? ""
        : one == doing[SW_IN_STEP] ? " with other arguments (the size of the whole job's batch, "
                                     "the lengths of its packed samples, a learning rate, or the trainer)"
                                   : " with other arguments");
}

/* Ranks in different calls send each other messages of the wrong size, and the transport may notice that
 * before the roll call is answered. The mismatch is the cause, so it gets a moment to show. */
static void look_for_mismatch(sw_context *context)
{
    const double until_s = sw_now_s() + 1;
    for (sw_roll_call *call = context->roll_calls; call && context->broken.status == SW_OK;
         call = call->next) {
        while (sw_pending_test(&call->pending) == SW_OK && call->pending && sw_now_s() < until_s)
            sw_sleep_s(100e-6);
        if (call->pending)
            return;
        sw_error_keep(&context->broken, compare_calls(call->words));
    }
}

sw_status sw_context_break(sw_context *context, sw_status status)
{
    if (status == SW_OK)
        return SW_OK;
    sw_error failure = {0};
    sw_error_keep(&failure, status);
    if (status == SW_ERR_PEER_LOST || status == SW_ERR_MISMATCH)
        look_for_mismatch(context);
    if (status == SW_ERR_MISMATCH) /* even if the watchdog has already heard of its effects */
        sw_error_keep(&context->broken, status);
    sw_watchdog_alarm(context->watchdog, sw_error_raise(&failure));
    sw_error_keep(&context->broken, context->watchdog ? sw_watchdog_status(context->watchdog) : status);
    if (context->runtime.progress) /* the program may end the process as soon as it knows */
        sw_progress_thread_await_giving_up(context->runtime.progress);
    return sw_error_raise(&context->broken);
}

/* `status` is the outcome of a roll call, so no later one needs to be looked at. */
static sw_status break_for_mismatch(sw_context *context, sw_status status)
{
    sw_error_keep(&context->broken, status);
    return sw_context_break(context, status);
}

static sw_status await_ranks(void *argument)
{
    const sw_context *context = argument;
    return sw_watchdog_check(context->watchdog, SW_OTHER_RANKS, "%s and waits for the other ranks",
                             doing[context->call]);
}

sw_status sw_context_start_watchdog(sw_context *context)
{
    sw_watchdog *watchdog = NULL;
    sw_error failure = {0};
    sw_error_keep(&failure, sw_agree(context, sw_watchdog_create(context->transport, context->localities,
                                                                 context->config, &watchdog)));
    if (failure.status != SW_OK) {
        sw_watchdog_destroy(watchdog);
        return sw_error_raise(&failure);
    }
    context->watchdog = watchdog;
    sw_transport_set_patience(context->transport, await_ranks, context);
    return sw_agree(context, sw_watchdog_start(watchdog));
}

void sw_context_set_last_resort(sw_context *context, sw_last_resort_fn *last_resort, void *user)
{
    if (context)
        sw_watchdog_set_last_resort(context->watchdog, last_resort, user);
}

sw_status sw_context_check(sw_context *context)
{
    SW_TRY(sw_error_raise(&context->broken));
    for (sw_roll_call *oldest; (oldest = context->roll_calls);) {
        SW_TRY(sw_context_break(context, sw_pending_test(&oldest->pending)));
        if (oldest->pending)
            break;
        sw_status status = compare_calls(oldest->words);
        context->was_unanimous = !oldest->words[DISSENT];
        context->roll_calls = oldest->next;
        free(oldest);
        SW_TRY(break_for_mismatch(context, status));
    }
    return sw_context_break(context, sw_watchdog_status(context->watchdog));
}

/* While a collective is in flight, the progress thread has more to say. */
sw_status sw_context_check_waiting(sw_context *context)
{
    if (!sw_progress_thread_was_busy_since(context->runtime.progress, sw_now_s()))
        sw_watchdog_check(context->watchdog, SW_OWN_WORK, "waits for its tasks");
    return sw_context_check(context);
}

sw_status sw_context_announce(sw_context *context, sw_call_kind call, uint64_t detail, bool vote)
{
    SW_TRY(sw_error_raise(&context->broken));
    sw_roll_call **last = &context->roll_calls;
    while (*last)
        last = &(*last)->next;
    *last = calloc(1, sizeof **last);
    if (!*last)
        return sw_context_break(context, sw_fail_memory("a roll call"));
    answer(context, call, detail, SW_OK, (*last)->words);
    (*last)->words[DISSENT] = !vote;
    SW_TRY(sw_context_break(
        context, sw_transport_start_max(context->transport, (*last)->words, N_WORDS, &(*last)->pending)));
    return sw_context_check(context);
}

/* Earlier roll calls come first: after a mismatch in one, the next would never be answered. */
static sw_status settle_roll_calls(sw_context *context)
{
    for (;; sw_sleep_s(100e-6)) {
        SW_TRY(sw_context_check(context));
        if (!context->roll_calls)
            return SW_OK;
        SW_TRY(sw_context_break(context, await_ranks(context)));
    }
}

sw_status sw_context_await_votes(sw_context *context, bool *unanimous)
{
    SW_TRY(settle_roll_calls(context));
    *unanimous = context->was_unanimous;
    return SW_OK;
}

sw_status sw_context_meet(sw_context *context, sw_call_kind call, uint64_t detail, sw_status status)
{
    sw_error failure = {0};
    sw_error_keep(&failure, status);
    if (status == SW_ERR_PEER_LOST)
        return sw_context_break(context, status);
    SW_TRY(settle_roll_calls(context));
    int64_t words[N_WORDS];
    answer(context, call, detail, status, words);
    SW_TRY(sw_context_break(context, sw_transport_max(context->transport, words, N_WORDS)));
    SW_TRY(break_for_mismatch(context, compare_calls(words)));
    int first_failed = (int)-words[FIRST_FAILED];
    if (first_failed == context->n_ranks)
        return SW_OK;
    SW_TRY(sw_context_break(
        context, sw_transport_broadcast(context->transport, first_failed, &failure, sizeof failure)));
    if (first_failed == 0 || strncmp(failure.message, "rank ", strlen("rank ")) == 0)
        return sw_error_raise(&failure);
    return sw_fail(failure.status, "rank %d on %s: %s", first_failed, context->localities[first_failed].host,
                   failure.message);
}

/* MPI may yet write their words, so they stay until the process ends. */
static sw_roll_call *volatile unanswered;

void sw_context_drop_roll_calls(sw_context *context)
{
    settle_roll_calls(context);
    for (sw_roll_call *oldest; (oldest = context->roll_calls);) {
        context->roll_calls = oldest->next;
        if (!oldest->pending) {
            free(oldest);
            continue;
        }
        sw_pending_abandon(&oldest->pending);
        oldest->next = unanswered;
        unanswered = oldest;
    }
}

static bool has_messages_to_pass(const sw_runtime *runtime)
{
    return !sw_submitter_is_idle(runtime->submitter) || !sw_progress_thread_is_empty(runtime->progress);
}

/* Steps in flight end first, as other ranks may be waiting for their results. That cannot be when the program
 * exits from one of their tasks, or while another of its threads is in a call. */
void sw_context_part_from_mpi(void *argument)
{
    sw_context *context = argument;
    const sw_progress_thread *progress = context->runtime.progress;
    if (!progress) /* the context is being destroyed */
        return;
    SW_AS_GUEST;
    static const char too_late[] = "the program has already finalised MPI";
    if (starpu_worker_get_id() >= 0 || !sw_turn_try()) {
        sw_watchdog_alarm(context->watchdog, sw_fail(SW_ERR_PEER_LOST, "%s", too_late));
    } else {
        while (has_messages_to_pass(&context->runtime) && sw_context_check_waiting(context) == SW_OK)
            sw_sleep_s(100e-6);
        sw_context_drop_roll_calls(context);
        sw_error_keep(&context->broken, sw_fail(SW_ERR_STATE, "%s", too_late));
        sw_turn_end(NULL);
    }
    while (sw_progress_thread_was_busy_since(progress, INFINITY))
        sw_sleep_s(100e-6);
}

sw_status sw_agree(sw_context *context, sw_status status)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_agree: the context is NULL");
    return sw_context_meet(context, SW_IN_AGREE, 0, status);
}

sw_status sw_agree_max(sw_context *context, int64_t *values, size_t n)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_agree_max: the context is NULL");
    sw_status status = SW_OK;
    if ((!values && n > 0) || n > INT32_MAX)
        status = sw_fail(SW_ERR_ARGUMENT, "sw_agree_max: the values are NULL, or more than %d", INT32_MAX);
    SW_TRY(sw_context_meet(context, SW_IN_AGREE, n, status));
    return n > 0 ? sw_context_break(context, sw_transport_max(context->transport, values, (int)n)) : SW_OK;
}

sw_status sw_broadcast(sw_context *context, void *data, size_t bytes)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_broadcast: the context is NULL");
    sw_status status =
        data || bytes == 0 ? SW_OK : sw_fail(SW_ERR_ARGUMENT, "sw_broadcast: the data is NULL");
    SW_TRY(sw_context_meet(context, SW_IN_BROADCAST, bytes, status));
    return sw_context_break(context, sw_transport_broadcast(context->transport, 0, data, bytes));
}

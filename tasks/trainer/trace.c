/* One trace for the whole job, in Chrome's JSON format, which Perfetto opens. A rank is a process, with a
 * track for each worker, as many for collectives as were in flight at once, and a counter of the memory in
 * use. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "base/stream.h"

#include <shardweave/outputs.h>

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

enum { FIRST_COLLECTIVE_TRACK = 1000, MOST_COLLECTIVE_TRACKS = 256 };

struct sw_trace {
    FILE *file; /* rank 0's */
    sw_range steps;
    double origin_s;
    SW_LIST(sw_traced_task) tasks; /* its capacity is fixed */
};

sw_status sw_check_trace_and_graph(const sw_trainer *trainer)
{
    const sw_config *config = trainer->context->config;
    const sw_path_use uses[] = {
        {SW_PATH_TRACE, "SHARDWEAVE_TRACE", trainer->job.training ? config->trace_path : NULL},
        {SW_PATH_GRAPH, "SHARDWEAVE_GRAPH", config->graph_path}};
    return sw_check_outputs(NULL, uses, SW_COUNT(uses));
}

sw_status sw_trace_create(sw_trainer *trainer)
{
    const sw_config *config = trainer->job.config;
    size_t capacity = (size_t)sw_trace_capacity(&trainer->job, &trainer->plan);
    if (capacity == 0)
        return SW_OK;
    sw_trace *trace = trainer->trace = calloc(1, sizeof *trace);
    if (!trace)
        return sw_fail_memory("the trace");
    trace->steps = config->trace_steps;
    trace->tasks.capacity = capacity;
    if (!(trace->tasks.at = calloc(capacity, sizeof *trace->tasks.at)))
        return sw_fail_memory("the trace");
    if (trainer->context->rank == 0 && !(trace->file = sw_open_output(config->trace_path, "we")))
        return sw_fail(SW_ERR_IO, "cannot write the trace to '%s' (SHARDWEAVE_TRACE): %s", config->trace_path,
                       strerror(errno));
    return SW_OK;
}

void sw_trace_destroy(sw_trace *trace)
{
    if (!trace)
        return;
    if (trace->file)
        fclose(trace->file);
    free(trace->tasks.at);
    free(trace);
}

void sw_trace_start(sw_trace *trace)
{
    if (trace)
        trace->origin_s = sw_now_s();
}

void sw_trace_record(sw_trace *trace, const sw_step *step)
{
    if (!trace || step->number < trace->steps.begin || step->number >= trace->steps.end)
        return;
    int64_t n_tasks = sw_timeline_length(&step->timeline);
    if (trace->tasks.n + (size_t)n_tasks > trace->tasks.capacity) {
        trace->steps.end = step->number;
        return;
    }
    for (int64_t i = 0; i < n_tasks; i++)
        trace->tasks.at[trace->tasks.n++] =
            (sw_traced_task){*sw_timeline_at(&step->timeline, i), step->number};
}

/* ---- One rank's events ---- */

/* Names are users' text, and need not be UTF-8. */
static json_t *text_value(const char *text)
{
    json_t *value = json_string(text);
    return value ? value : json_string("(not UTF-8)");
}

static void write_event(json_t *event, FILE *out)
{
    if (event) {
        fputs(",\n", out);
        json_dumpf(event, out, JSON_COMPACT);
    }
    json_decref(event);
}

static void name_track(int rank, int track, const char *what, int number, FILE *out)
{
    write_event(json_pack("{ss,ss,si,si,s{so}}", "ph", "M", "name", "thread_name", "pid", rank, "tid", track,
                          "args", "name", json_sprintf("%s %d", what, number)),
                out);
}

/* Slices on one track must not overlap, and collectives do. `ends_s` has the end of each track's latest. */
static int collective_track(int rank, const sw_task_record *each, double *ends_s, FILE *out)
{
    int track = 0;
    while (track + 1 < MOST_COLLECTIVE_TRACKS && ends_s[track] > each->start_s)
        track++;
    if (ends_s[track] == 0)
        name_track(rank, FIRST_COLLECTIVE_TRACK + track, "collectives", track, out);
    ends_s[track] = each->end_s;
    return FIRST_COLLECTIVE_TRACK + track;
}

static void write_events(const sw_trainer *trainer, FILE *out)
{
    const sw_trace *trace = trainer->trace;
    int rank = trainer->context->rank;
    char text[192];
    snprintf(text, sizeof text, "rank %d on %s", rank, trainer->context->localities[rank].host);
    write_event(json_pack("{ss,ss,si,s{so}}", "ph", "M", "name", "process_name", "pid", rank, "args", "name",
                          text_value(text)),
                out);
    for (int worker = 0; worker < (int)trainer->n_workplaces; worker++) {
        const sw_worker *each = trainer->workplaces[worker].worker;
        if (each)
            name_track(rank, worker, each->device->driver ? each->device->name : "worker", worker, out);
    }

    double ends_s[MOST_COLLECTIVE_TRACKS] = {0};
    SW_EACH (traced, trace->tasks) {
        const sw_task_record *each = &traced->record;
        const sw_planned_task *planned = &trainer->plan.tasks.at[each->task];
        const sw_task *task = &planned->task;
        char work[128];
        sw_describe_work(&trainer->plan, planned, work, sizeof work);
        snprintf(text, sizeof text, "%s %s", sw_task_kind_name(task->kind), task->unit);
        json_int_t start_us = (json_int_t)((each->start_s - trace->origin_s) * 1e6);
        json_int_t end_us = (json_int_t)((each->end_s - trace->origin_s) * 1e6);
        write_event(json_pack("{ss,so,ss,si,si,sI,sI,s{sI,so}}", "ph", "X", "name", text_value(text), "cat",
                              sw_task_kind_name(task->kind), "pid", rank, "tid",
                              task->collective ? collective_track(rank, each, ends_s, out) : each->worker,
                              "ts", start_us, "dur", end_us - start_us, "args", "step",
                              (json_int_t)traced->step, "work", text_value(work)),
                    out);
        if (task->kind == SW_FORWARD || task->kind == SW_BACKWARD)
            write_event(json_pack("{ss,ss,si,sI,s{sf}}", "ph", "C", "name", "tensor memory", "pid", rank,
                                  "ts", start_us, "args", "MiB in use", (double)planned->live_bytes / SW_MIB),
                        out);
    }
}

/* ---- All ranks' ---- */

/* The other ranks stream their events to rank 0 in pieces, the last of them empty, so nobody holds them all.
 */
typedef struct piece {
    size_t bytes;
    char text[16 << 10];
} piece;

static sw_status pass_piece(sw_context *context, int from, piece *passed)
{
    bool sends = context->rank == from;
    sw_message message = {sends ? 0 : from, sends, .bytes = sizeof *passed};
    SW_TRY(sw_error_raise(&context->broken));
    return sw_context_break(context,
                            sw_transport_exchange(context->transport, &message, 1, (void *[]){passed}));
}

static ssize_t send_text(void *cookie, const char *text, size_t bytes)
{
    sw_context *context = cookie;
    piece sent = {0};
    for (size_t at = 0; at < bytes; at += sent.bytes) {
        sent.bytes = (size_t)sw_min(sizeof sent.text, (int64_t)(bytes - at));
        memcpy(sent.text, text + at, sent.bytes);
        if (pass_piece(context, context->rank, &sent) != SW_OK)
            return 0;
    }
    return (ssize_t)bytes;
}

static sw_status send_events(const sw_trainer *trainer)
{
    FILE *out = fopencookie(trainer->context, "w", (cookie_io_functions_t){.write = send_text});
    if (out) {
        write_events(trainer, out);
        fclose(out);
    }
    SW_TRY(pass_piece(trainer->context, trainer->context->rank, &(piece){0}));
    return out ? SW_OK : sw_fail_memory("the trace");
}

static sw_status collect_events(const sw_trainer *trainer, FILE *file)
{
    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"shardweave\",\"pid\":0}",
          file);
    write_events(trainer, file);
    piece received;
    for (int from = 1; from < trainer->context->n_ranks; from += received.bytes == 0) {
        SW_TRY(pass_piece(trainer->context, from, &received));
        fwrite(received.text, 1, received.bytes, file);
    }
    return SW_OK;
}

static sw_status write_trace(sw_trainer *trainer)
{
    sw_context *context = trainer->context;
    FILE *file = trainer->trace->file;
    SW_TRY(sw_context_meet(context, SW_IN_TRACE, 0, SW_OK));
    sw_status status = file ? collect_events(trainer, file) : send_events(trainer);
    if (status == SW_OK && file && (fputs("\n]}\n", file) < 0 || fflush(file) != 0 || ferror(file)))
        status = sw_fail(SW_ERR_IO, "cannot write the trace to '%s': %s", context->config->trace_path,
                         strerror(errno));
    return sw_agree(context, status);
}

sw_status sw_trace_write(sw_trainer *trainer)
{
    sw_status status = trainer->trace ? write_trace(trainer) : SW_OK;
    sw_trace_destroy(trainer->trace);
    trainer->trace = NULL;
    return status;
}

sw_status sw_trainer_write_trace(sw_trainer *trainer)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_write_trace: the trainer is NULL");
    SW_TRY(sw_steps_drain(trainer));
    return sw_trace_write(trainer);
}

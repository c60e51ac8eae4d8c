#include "settings/setting_table.h"

#include "base/text.h"
#include "codelets/device.h"
#include "mesh/weights.h"
#include "settings/policy_names.h"

#include <ctype.h>
#include <stdio.h>

enum { LONGEST_LIST = 256 };

static bool parse_word(const sw_setting *setting, const char *text, void *field)
{
    for (size_t i = 0; setting->words[i].word; i++)
        if (strcmp(text, setting->words[i].word) == 0) {
            *(int64_t *)field = setting->words[i].value;
            return true;
        }
    return false;
}

static bool parse_count(const sw_setting *setting, const char *text, void *field)
{
    int64_t *count = field;
    return parse_word(setting, text, field) || (sw_parse_count(text, count) && *count >= setting->least &&
                                                *count <= (setting->most ? setting->most : INT32_MAX));
}

static bool parse_bytes(const sw_setting *setting, const char *text, void *field)
{
    return parse_word(setting, text, field) || sw_parse_bytes(text, field);
}

static bool parse_duration(const sw_setting *setting, const char *text, void *field)
{
    (void)setting;
    return sw_parse_duration(text, field) && *(double *)field > 0;
}

static bool parse_text(const sw_setting *setting, const char *text, void *field)
{
    (void)setting;
    *(const char **)field = text;
    return true;
}

static bool parse_weights(const sw_setting *setting, const char *text, void *field)
{
    *(const char **)field = text;
    return !*text || parse_word(setting, text, &(int64_t){0}) || sw_weights_parse(text, NULL, 0) > 0;
}

/* The job checks the numbers of a list, once it knows its ranks. */
static bool parse_tiles(const sw_setting *setting, const char *text, void *field)
{
    *(const char **)field = text;
    return parse_count(setting, text, &(int64_t){0}) || sw_weights_parse(text, NULL, 0) > 1;
}

/* The names in a user's library are known only once the runtime has loaded it. */
static bool parse_policy(const sw_setting *setting, const char *text, void *field)
{
    const sw_config *config = (const sw_config *)((char *)field - setting->field_offset);
    *(const char **)field = text;
    return sw_policy_is_built_in(text) || (config->policy_library && *config->policy_library);
}

/* "A" or "A<separator>B"; without B, `second` is left as it is. */
static bool parse_pair(const char *text, const char *separator, int64_t *first, int64_t *second)
{
    char list[LONGEST_LIST], *rest = list;
    if (snprintf(list, sizeof list, "%s", text) >= LONGEST_LIST)
        return false;
    return sw_parse_count(strsep(&rest, separator), first) && (!rest || sw_parse_count(rest, second)) &&
           *first <= INT32_MAX && *second <= INT32_MAX;
}

static bool parse_recompute(const sw_setting *setting, const char *text, void *field)
{
    sw_recompute *recompute = field;
    recompute->light = 0;
    return parse_word(setting, text, &recompute->whole) ||
           parse_pair(text, ",", &recompute->whole, &recompute->light);
}

static bool parse_steps(const sw_setting *setting, const char *text, void *field)
{
    (void)setting;
    int64_t first, last = -1;
    if (!parse_pair(text, "-", &first, &last))
        return false;
    *(sw_range *)field = (sw_range){first, (last < 0 ? first : last) + 1};
    return first >= 1 && (last < 0 || last >= first);
}

static bool parse_delays(const sw_setting *setting, const char *text, void *field)
{
    (void)setting;
    sw_delays *delays = field;
    memset(delays, 0, sizeof *delays);
    delays->random = strcmp(text, "random") == 0;
    if (delays->random || !*text)
        return true;
    char list[LONGEST_LIST], *rest = list;
    if (snprintf(list, sizeof list, "%s", text) >= LONGEST_LIST)
        return false;
    for (char *duration; (duration = strsep(&rest, ","));) {
        const char *name = strsep(&duration, "=");
        if (strcmp(name, "reduce") == 0 || strcmp(name, "reduce_scatter") == 0)
            name = sw_task_kind_name(SW_REDUCE);
        sw_task_kind kind = 0;
        while (kind < SW_N_TASK_KINDS && strcmp(name, sw_task_kind_name(kind)) != 0)
            kind++;
        if (kind == SW_N_TASK_KINDS || !duration || !sw_parse_duration(duration, &delays->by_kind_s[kind]))
            return false;
    }
    return true;
}

#define FIELD(member)                                                                                        \
    .field_offset = offsetof(sw_config, member), .field_bytes = sizeof(((sw_config *)0)->member)

/* clang-format off */
const sw_setting sw_setting_table[] = {
    {"STARPU_SCHED_LIB", "", "a file name",
     "A shared library with scheduling policies of your own, which STARPU_SCHED may then name.",
     .parse = parse_text, FIELD(policy_library)},
    {"STARPU_SCHED", "shardweave", "shardweave, one of StarPU's policies, or one from STARPU_SCHED_LIB",
     "The scheduling policy.",
     .parse = parse_policy, FIELD(policy)},
    {"SHARDWEAVE_DEVICE", "cpu", "cpu, cuda or opencl",
     "What this rank computes on.",
     .parse = parse_word, FIELD(device), .words = {{"cpu", SW_CPU}, {"cuda", SW_CUDA}, {"opencl", SW_OPENCL}}},
    {"SHARDWEAVE_WORKERS", "auto", "auto or a number from 1",
     "CPU workers of this rank; by default one for each of its cores, within its CPU quota.",
     .parse = parse_count, FIELD(workers), .words = {{"auto", SW_AUTO}}, .least = 1},
    {"SHARDWEAVE_ISA", "auto", "auto, amx, avx512, avx2 or plain",
     "The widest vector instructions that the kernels may use. On a GPU, plain does without cuDNN.",
     .parse = parse_word, FIELD(isa), .words = {{"auto", 3}, {"amx", 3}, {"avx512", 2}, {"avx2", 1}, {"plain", 0}}},
    {"SHARDWEAVE_MEMORY", "auto", "auto or a size such as 1500M or 12G",
     "This rank's budget of resident memory; by default its part of what the machine or its cgroup allows.",
     .parse = parse_bytes, FIELD(memory_bytes), .words = {{"auto", SW_AUTO}}},
    {"SHARDWEAVE_DEVICE_MEMORY", "auto", "auto or a size such as 1500M or 12G",
     "This rank's budget of accelerator memory; by default its part of the device's. A CPU rank uses none.",
     .parse = parse_bytes, FIELD(device_memory_bytes), .words = {{"auto", SW_AUTO}}},
    {"SHARDWEAVE_OFFLOAD", "auto", "auto, always or never",
     "Whether the host keeps and updates the optimizer's state for this rank's accelerator; by default only if nothing else fits. Part of the layout.",
     .parse = parse_word, FIELD(offload), .words = {{"auto", SW_AUTO}, {"always", SW_ALWAYS}, {"never", 0}}},
    {"SHARDWEAVE_MESH", "auto", "auto or a list such as replicate=2,shard=4,tensor=2",
     "The mesh, unless the program gives one; by default the quickest for the links and the budget. Part of the layout.",
     .job_wide = true, .parse = parse_text, FIELD(mesh)},
    {"SHARDWEAVE_SHARES", "", "auto, adaptive, equal or a list such as 3,1 or 10x8,4x2",
     "Each rank's weight in the batch; auto measures them at the start, and is the default if their hardware differs; adaptive follows their speeds during the run. Part of the layout.",
     .job_wide = true, .parse = parse_weights, FIELD(shares), .words = {{"auto", 0}, {"adaptive", 0}, {"equal", 0}}},
    {"SHARDWEAVE_SHARDS", "auto", "auto, equal or a list such as 3,1 or 10x8,4x2",
     "Each rank's weight in the shards; by default they follow the budgets. Part of the layout.",
     .job_wide = true, .parse = parse_weights, FIELD(shards), .words = {{"auto", 0}, {"equal", 0}}},
    {"SHARDWEAVE_MICRO_BATCH", "auto", "auto or a number from 1",
     "Most samples that a rank works on at once, unless the program or --micro-batch says. Part of the layout.",
     .job_wide = true, .parse = parse_count, FIELD(micro_batch), .words = {{"auto", SW_AUTO}}, .least = 1},
    {"SHARDWEAVE_MICRO_POSITIONS", "auto", "auto or a number from 1",
     "Most positions of packed samples that a rank works on at once; never fewer than the longest sample has. Part of the layout.",
     .job_wide = true, .parse = parse_count, FIELD(micro_positions), .words = {{"auto", SW_AUTO}}, .least = 1},
    {"SHARDWEAVE_TILES", "auto", "auto, a number from 1 to 1024, or one for each rank such as 16,1 or 64x8,1x2",
     "How many workers a rank's work is cut for, in tiles and slices; by default its own. Part of the layout.",
     .job_wide = true, .parse = parse_tiles, FIELD(tiles), .words = {{"auto", SW_AUTO}}, .least = 1, .most = SW_MOST_TILES},
    {"SHARDWEAVE_PREFETCH", "auto", "auto or a number from 0",
     "Units gathered ahead of the one that is computing.",
     .job_wide = true, .parse = parse_count, FIELD(prefetch), .words = {{"auto", SW_AUTO}}},
    {"SHARDWEAVE_RESHARD", "auto", "auto, always, never or a number of units",
     "Which units free their gathered weights after each use: all, none, or the first so many.",
     .job_wide = true, .parse = parse_count, FIELD(reshard),
     .words = {{"auto", SW_AUTO}, {"always", SW_ALWAYS}, {"never", 0}}},
    {"SHARDWEAVE_RECOMPUTE", "auto", "auto, always, never, N or N,M",
     "Which units recompute activations in backward: the first N all of them, the next M the cheap ones.",
     .job_wide = true, .parse = parse_recompute, FIELD(recompute),
     .words = {{"auto", SW_AUTO}, {"always", SW_ALWAYS}, {"never", 0}}},
    {"SHARDWEAVE_FOREACH", "1", "1 or 0",
     "Whether one update task covers many parameters, or one.",
     .parse = parse_word, FIELD(foreach), .words = {{"1", 1}, {"0", 0}}},
    {"SHARDWEAVE_COLLECTIVE", "2M", "a size such as 512K or 32M",
     "The size that a collective aims at: larger units are split between matrices, smaller ones merged.",
     .job_wide = true, .parse = parse_bytes, FIELD(collective_bytes)},
    {"SHARDWEAVE_PRECISION", "auto", "auto, fp32 or bf16",
     "The type of the products' operands, unless the program or --precision says; by default the faster. Part of the layout.",
     .job_wide = true, .parse = parse_word, FIELD(precision),
     .words = {{"auto", SW_AUTO}, {"fp32", SW_F32}, {"bf16", SW_BF16}}},
    {"SHARDWEAVE_WIRE", "auto", "auto, fp32 or bf16",
     "The type in which gradients travel; by default that of the products. Sums are fp32. Part of the layout.",
     .job_wide = true, .parse = parse_word, FIELD(wire),
     .words = {{"auto", SW_AUTO}, {"fp32", SW_F32}, {"bf16", SW_BF16}}},
    {"SHARDWEAVE_NCCL", "1", "1 or 0",
     "Whether ranks that each have a CUDA device of their own talk through NCCL, or through the host and MPI.",
     .job_wide = true, .parse = parse_word, FIELD(nccl), .words = {{"1", 1}, {"0", 0}}},
    {"SHARDWEAVE_POLL", "2ms", "a time such as 500us or 2ms",
     "How often the progress thread looks at MPI while every worker is busy. While one is idle it looks far more often.",
     .parse = parse_duration, FIELD(poll_s)},
    {"SHARDWEAVE_TIMEOUT", "1800", "a number of seconds",
     "How long the job may go without progress on any rank before it fails.",
     .parse = parse_duration, FIELD(timeout_s)},
    {"SHARDWEAVE_PEER_TIMEOUT", "60", "a number of seconds",
     "How long a rank may go without answering before it is given up, unless SHARDWEAVE_TIMEOUT is shorter.",
     .parse = parse_duration, FIELD(peer_timeout_s)},
    {"SHARDWEAVE_TRACE", "", "a file name",
     "Where rank 0 writes a Perfetto trace of the whole job.",
     .job_wide = true, .parse = parse_text, FIELD(trace_path)},
    {"SHARDWEAVE_TRACE_STEPS", "1-4", "a step or a range such as 10-12",
     "The steps in the trace.",
     .job_wide = true, .parse = parse_steps, FIELD(trace_steps)},
    {"SHARDWEAVE_GRAPH", "", "a file name",
     "Where rank 0 writes its step's task graph, as DOT.",
     .parse = parse_text, FIELD(graph_path)},
    {"SHARDWEAVE_DELAY", "",
     "random, or a list such as unshard=5ms,backward=2ms of unshard, forward, backward, reduce-scatter, norm and update",
     "Delays before tasks, for finding races.",
     .parse = parse_delays, FIELD(delays), .words = {{"random", 0}}},
};
/* clang-format on */

sw_status sw_setting_parse(const sw_setting *setting, const char *text, sw_config *config)
{
    sw_config changed = *config;
    if (setting->parse(setting, text, (char *)&changed + setting->field_offset)) {
        *config = changed;
        return SW_OK;
    }
    sw_nearest nearest = {.word = text};
    for (size_t i = 0; setting->words[i].word; i++)
        sw_nearest_offer(&nearest, setting->words[i].word);
    for (size_t i = 0; setting->parse == parse_policy && sw_policy_name(i); i++)
        sw_nearest_offer(&nearest, sw_policy_name(i));
    sw_fail(SW_ERR_SETTING, "%s is '%.200s', but takes %s", setting->name, text, setting->syntax);
    if (sw_nearest_is_close(&nearest) && isalpha((unsigned char)*text) && !strchr(text, '='))
        sw_fail(SW_ERR_SETTING, "%s; did you mean '%s'?", sw_last_error(), nearest.best);
    return SW_ERR_SETTING;
}

/* The settings as typed values. Plain data. */
#ifndef SW_SETTINGS_CONFIG_H
#define SW_SETTINGS_CONFIG_H

#include "base/numbers.h"
#include "base/task_kind.h"

enum { SW_AUTO = -1, SW_ALWAYS = INT32_MAX, SW_MOST_TILES = 1024 };

/* The first `whole` units recompute all that they can, and the next `light` only what is cheap. */
typedef struct sw_recompute {
    int64_t whole, light; /* whole may be SW_AUTO */
} sw_recompute;

typedef struct sw_delays {
    bool random;
    double by_kind_s[SW_N_TASK_KINDS];
} sw_delays;

typedef struct sw_config {
    const char *policy, *policy_library; /* the second is empty for none */
    int64_t workers;                     /* this and the other counts may be SW_AUTO */
    int64_t device;                      /* an sw_device_kind */
    int64_t isa;                         /* 0 for plain, 1 for AVX2, 2 for AVX-512, 3 for AMX */

    int64_t memory_bytes, device_memory_bytes;
    const char *mesh, *shares, *shards,
        *tiles; /* as written: they mean something only for a number of ranks */
    int64_t micro_batch, micro_positions, prefetch;
    int64_t reshard; /* how many units do */
    sw_recompute recompute;
    int64_t foreach;
    int64_t offload; /* SW_AUTO, SW_ALWAYS or 0 */

    int64_t collective_bytes;
    int64_t precision, wire; /* an sw_dtype or SW_AUTO */
    int64_t nccl;
    double poll_s, timeout_s, peer_timeout_s;

    const char *trace_path, *graph_path; /* empty for none */
    sw_range trace_steps;
    sw_delays delays;
} sw_config;

#endif

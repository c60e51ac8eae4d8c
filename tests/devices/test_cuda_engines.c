/* Asks the real cuDNN, without a device, for an engine for each graph that our attention builds on an H100 or
 * an A100. That shows that it knows the graphs and that plans leave it enough workspace. No kernel is
 * compiled or run.
 */
#include "codelets/accelerator/attention.h"
#include "codelets/accelerator/cuda/attention_graphs.h"
#include "tests/harness.h"

#include <dlfcn.h>
#include <stdio.h>

enum { AMPERE = 8, HOPPER = 9, BLACKWELL = 10 };

typedef struct gpu {
    const char *name;
    int capability, n_multiprocessors, shared_bytes;
    sw_attention_mode mode; /* the best that it has */
} gpu;

static const gpu h100 = {"H100", HOPPER, 132, 232448, SW_CUDNN_IN_PLACE};
static const gpu a100 = {"A100", AMPERE, 108, 166912, SW_CUDNN_ON_PADDED_COPIES};

typedef struct shape {
    const char *name;
    int64_t n_samples, length, heads, kv_heads, head_dim;
    int64_t n_launches; /* of the backward pass */
    int64_t window;
    float dropout;
    bool in_one_array, has_key_mask, is_packed;
} shape;

static const shape shapes[] = {
    {"GPT-2", 16, 1024, 12, 12, 64, 1, .in_one_array = true},
    {"GPT-2 with dropout", 16, 1024, 12, 12, 64, 2, .in_one_array = true, .dropout = 0.1F},
    {"GPT-2, odd length", 4, 1000, 12, 12, 64, 3, .in_one_array = true, .dropout = 0.1F},
    {"GPT-2, key mask", 4, 1024, 12, 12, 64, 2, .has_key_mask = true},
    {"GPT-2, packed", 16, 1024, 12, 12, 64, 9, .in_one_array = true, .dropout = 0.1F, .is_packed = true},
    {"Llama-1B", 8, 2048, 32, 8, 64, .n_launches = 2},
    {"Llama-1B", 7, 2047, 32, 8, 64, .n_launches = 4},
    {"Llama-1B", 2, 4096, 32, 8, 64, .n_launches = 2},
    {"Llama-1B", 2, 8192, 32, 8, 64, .n_launches = 8},
    {"Llama-1B, packed", 8, 2048, 32, 8, 64, 6, .is_packed = true},
    {"Llama-8B", 4, 2048, 32, 8, 128, .n_launches = 1},
    {"Llama-8B", 1, 4096, 32, 8, 128, .n_launches = 1},
    {"Llama-8B", 1, 8192, 32, 8, 128, .n_launches = 4},
    {"Llama-8B, packed", 1, 8192, 32, 8, 128, 11, .is_packed = true},
    {"Mistral's window", 1, 8192, 32, 8, 128, 4, .window = 4096},
    {"Mistral's window, packed", 1, 8192, 32, 8, 128, 11, .window = 4096, .is_packed = true},
    {"everything at once", 2, 333, 4, 2, 64, 8, .window = 100, .dropout = 0.1F, .has_key_mask = true,
     .is_packed = true},
};

static sw_attention_call call_of(const shape *s, bool backward)
{
    const sw_place some = {SW_DEVICE_ALIGNMENT, SW_BF16}, none = {0};
    int64_t rows = s->n_samples * s->length, all = (s->heads + 2 * s->kv_heads) * s->head_dim;
    sw_attention_call call = {{some,
                               some,
                               some,
                               s->has_key_mask ? some : none,
                               some,
                               some,
                               backward ? some : none,
                               .n_queries = s->length,
                               .n_keys = s->length,
                               .heads = s->heads,
                               .kv_heads = s->kv_heads,
                               .head_dim = s->head_dim,
                               .q_stride = s->in_one_array ? all : s->heads * s->head_dim,
                               .kv_stride = s->in_one_array ? all : s->kv_heads * s->head_dim,
                               .causal = true,
                               .window = s->window,
                               .own_queries = rows,
                               .own_keys = rows,
                               .scale = 0.125F,
                               .dropout = s->dropout},
                              .most_bytes = SW_ATTENTION_BYTES};
    if (s->is_packed)
        call.tile =
            (sw_packed_tile){.padded_length = s->length, .room = rows, .is_whole = true, .most_samples = 256};
    return call;
}

static sw_attention_needs needs_of(const shape *s, bool backward)
{
    sw_attention_call call = call_of(s, backward);
    return sw_attention_needs_of(sw_device_of(SW_CUDA), 1, &call);
}

/* The toolkit's stub has the name of the driver's library, so cuDNN finds it once it is loaded. */
static int64_t open_cudnn(const gpu *g)
{
    char json[1024];
    snprintf(json, sizeof json,
             "{\"deviceName\": \"%s\", \"deviceVer\": %d00, \"driverVer\": 13000, \"cudaDeviceId\": 0, "
             "\"pciDeviceId\": 0, \"isTccDriver\": 0, \"supportCoopLaunch\": 1, \"multiProcessorCount\": %d, "
             "\"warpSize\": 32, \"maxGridSize\": [2147483647, 65535, 65535], "
             "\"maxBlockSize\": [1024, 1024, 64], \"regsPerBlock\": 65536, \"maxRegistersPerSM\": 65536, "
             "\"maxCtasPerSM\": 32, \"maxThreadsPerBlock\": 1024, \"maxThreadsPerSM\": 2048, "
             "\"maxSharedMemoryPerBlock\": 49152, \"maxSharedMemoryPerBlockOptin\": %d, "
             "\"reservedSharedMemoryPerBlock\": 1024, \"totalGlobalMem\": 85029158912, "
             "\"l2CacheSize\": 52428800, \"smClockRateKHz\": 1980000, \"memClockRateKHz\": 2619000}",
             g->name, g->capability, g->n_multiprocessors, g->shared_bytes);
    int64_t version = 0;
    CU_ASSERT_FATAL(dlopen(CUDA_LIBDIR "/stubs/libcuda.so", RTLD_NOW | RTLD_GLOBAL) != NULL);
    /* cuDNN loads and unloads NVRTC for each graph, and each load of it leaks, unless it is held. */
    CU_ASSERT_FATAL(dlopen(CUDA_LIBDIR "/libnvrtc.so", RTLD_NOW) != NULL);
    REQUIRE_OK(sw_fusions_open(json, &version));
    return version;
}

static void check_form(const gpu *g, const char *name, sw_attention_form m, sw_attention_room room,
                       int64_t version)
{
    sw_fusion fusion = {0};
    sw_status status = sw_compile_attention(&fusion, &m, version, g->capability);
    printf("%-24s %-8s %3lld x %4lld x %2lld heads: ", name, m.backward ? "backward" : "forward",
           (long long)m.n_samples, (long long)m.n_queries, (long long)m.heads);
    if (CHECK(status == SW_OK, "%s: %s", name, sw_last_error()))
        printf("engine %lld, %.1f of %.1f MiB\n", (long long)fusion.engine,
               (double)fusion.workspace_bytes / SW_MIB, (double)room.work_bytes / SW_MIB);
    else
        printf("%s; our own kernel runs\n", sw_last_error());
    CHECK(sw_attention_layout_of(&m).library + fusion.workspace_bytes <= room.work_bytes,
          "%s lacks workspace", name);
    sw_fusion_clear(&fusion);
}

static void check_pass(const gpu *g, const shape *s, bool backward, int64_t version)
{
    sw_attention_call call = call_of(s, backward);
    sw_attention_needs needs = needs_of(s, backward);
    if (!CHECK(needs.by_cudnn, "%s is not for cuDNN: %s", s->name, needs.obstacle))
        return;
    CHECK(!backward || needs.n_launches == s->n_launches, "%s takes %lld launches", s->name,
          (long long)needs.n_launches);
    CHECK(needs.room.mask_bytes + needs.room.work_bytes <= SW_ATTENTION_BYTES, "%s needs too much", s->name);
    sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS];
    size_t n = sw_attention_buckets(&call, g->mode, buckets);
    CHECK(n <= 4, "%s has %zu buckets", s->name, n);
    for (const sw_attention_bucket *b = buckets; b < buckets + n; b++) {
        check_form(g, s->name, b->form, needs.room, version);
        int64_t n_left = b->n_samples % b->form.n_samples;
        if (n_left && !s->is_packed)
            check_form(g, s->name, sw_attention_form_at(b, b->n_samples - n_left), needs.room, version);
    }
}

static void check_gpu(const gpu *g)
{
    int64_t version = open_cudnn(g);
    printf("\ncuDNN %lld\n", (long long)version);
    for (const shape *s = shapes; s < shapes + SW_COUNT(shapes); s++) {
        check_pass(g, s, false, version);
        check_pass(g, s, true, version);
    }
    sw_fusions_close();
}

TEST(an_h100_has_an_engine_for_each_of_our_graphs)
{
    check_gpu(&h100);
}

TEST(so_has_an_a100_if_packed_samples_are_copied)
{
    check_gpu(&a100);
}

static sw_attention_form backward_form(shape s)
{
    sw_attention_call call = call_of(&s, true);
    sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS];
    sw_attention_buckets(&call, SW_CUDNN_IN_PLACE, buckets);
    return buckets[0].form;
}

TEST(cudnn_can_refuse_a_graph)
{
    int64_t version = open_cudnn(&h100);
    sw_attention_form m = backward_form((shape){"", 1, 256, 2, 2, .head_dim = 512});
    sw_fusion fusion = {0};
    CHECK_FAILS(sw_compile_attention(&fusion, &m, version, HOPPER), SW_ERR_UNSUPPORTED,
                "cuDNN refuses the backward pass of 1 x 256 tokens");
    sw_fusion_clear(&fusion);
    sw_fusions_close();
}

TEST(what_is_not_for_cudnn_is_known_beforehand)
{
    static const struct {
        shape shape;
        const char *obstacle;
    } cases[] = {{{"heads of 256", 1, 1024, 8, 8, .head_dim = 256}, "the heads' size"},
                 {{"heads of 100", 1, 1024, 32, 32, .head_dim = 100}, "the heads' size"},
                 {{"Llama-8B at 65,536 tokens", 1, 65536, 32, 8, .head_dim = 128}, "the samples' length"}};
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        sw_attention_needs needs = needs_of(&cases[i].shape, true);
        if (CHECK(!needs.by_cudnn && strcmp(needs.obstacle, cases[i].obstacle) == 0, "%s",
                  cases[i].shape.name))
            printf("\n%s: our own kernel runs, because of %s", cases[i].shape.name, needs.obstacle);
    }
}

TEST(a_small_job_has_a_small_workspace)
{
    sw_attention_room room = needs_of(&(shape){"", 4, 128, 4, 4, .head_dim = 64}, true).room;
    CHECK(room.mask_bytes == 0 && room.work_bytes < 2 * SW_MIB, "it has %lld bytes",
          (long long)room.work_bytes);
}

TEST(versions_with_known_faults_are_refused)
{
    sw_attention_form plain = backward_form((shape){"", 1, 256, 4, 2, .head_dim = 64});
    sw_attention_form packed = backward_form((shape){"", 1, 256, 4, 2, 64, .is_packed = true});
    sw_attention_form windowed = backward_form((shape){"", 1, 256, 4, 2, 64, .window = 9, .dropout = 0.1F});
    const struct {
        const sw_attention_form *form;
        int64_t refused, taken;
        int capability;
    } cases[] = {{&plain, 91000, 90900, HOPPER},    {&plain, 91001, 91002, HOPPER},
                 {&packed, 90500, 90600, HOPPER},   {&windowed, 90900, 91002, HOPPER},
                 {&plain, 91700, 91800, BLACKWELL}, {&packed, 91900, 0, AMPERE},
                 {&windowed, 91900, 0, BLACKWELL}};
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        CHECK_FAILS(sw_cudnn_check_version(cases[i].form, cases[i].refused, cases[i].capability),
                    SW_ERR_UNSUPPORTED, "cuDNN 9.");
        if (cases[i].taken)
            REQUIRE_OK(sw_cudnn_check_version(cases[i].form, cases[i].taken, cases[i].capability));
    }
    CHECK(!plain.has_lengths && backward_form((shape){"", 1, 192, 4, 2, .head_dim = 64}).has_lengths,
          "the padding mask");
}

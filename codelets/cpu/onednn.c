#include "codelets/cpu/onednn.h"

#include <dlfcn.h>
#include <dnnl.h>
#include <dnnl_debug.h>
#include <inttypes.h>
#include <stdlib.h>

enum { A, B, C, BIAS, SCRATCH, N_OPERANDS };
enum { CACHED_PRIMITIVES = 256, SCRATCH_ALIGNMENT = 4096 };

typedef struct layout {
    dnnl_dims_t dims, strides;
    int64_t type; /* a dnnl_data_type_t, undefined for an absent operand */
} layout;

/* All that a primitive depends on. It has no padding, so that it compares as bytes. */
typedef struct signature {
    layout operands[SCRATCH];
    int64_t accumulate;
} signature;

typedef struct primitive {
    signature signature;
    dnnl_primitive_t handle; /* NULL where oneDNN has no tuned code */
    dnnl_memory_t memories[N_OPERANDS];
    size_t scratch_bytes;
    uint64_t last_use; /* 0 in an empty slot */
} primitive;

struct sw_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    int (*get_threads)(void); /* OpenMP's, or NULL if oneDNN does not use it */
    void (*set_threads)(int);
    void *scratch;
    size_t scratch_bytes;
    uint64_t uses;
    primitive cache[CACHED_PRIMITIVES];
};

/* ---- What differs between releases ---- */

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t memory_desc;

static dnnl_status_t append_sum(dnnl_post_ops_t post_ops)
{
    return dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef);
}

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *desc, const layout *operands,
                                     const_dnnl_primitive_attr_t attributes, dnnl_engine_t engine)
{
    dnnl_memory_desc_t memory[SCRATCH] = {0};
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < SCRATCH && status == dnnl_success; i++)
        if (operands[i].type != dnnl_data_type_undef)
            status = dnnl_memory_desc_create_with_strides(
                &memory[i], 2, operands[i].dims, (dnnl_data_type_t)operands[i].type, operands[i].strides);
    if (status == dnnl_success)
        status = dnnl_matmul_primitive_desc_create(desc, engine, memory[A], memory[B], memory[BIAS],
                                                   memory[C], attributes);
    for (int i = 0; i < SCRATCH; i++)
        if (memory[i])
            dnnl_memory_desc_destroy(memory[i]);
    return status;
}
#else
typedef const dnnl_memory_desc_t *memory_desc;

static dnnl_status_t append_sum(dnnl_post_ops_t post_ops)
{
    return dnnl_post_ops_append_sum(post_ops, 1);
}

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *desc, const layout *operands,
                                     const_dnnl_primitive_attr_t attributes, dnnl_engine_t engine)
{
    dnnl_memory_desc_t memory[SCRATCH] = {0};
    dnnl_matmul_desc_t matmul;
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < SCRATCH && status == dnnl_success; i++)
        if (operands[i].type != dnnl_data_type_undef)
            status = dnnl_memory_desc_init_by_strides(
                &memory[i], 2, operands[i].dims, (dnnl_data_type_t)operands[i].type, operands[i].strides);
    if (status == dnnl_success)
        status = dnnl_matmul_desc_init(&matmul, &memory[A], &memory[B], &memory[BIAS], &memory[C]);
    if (status == dnnl_success)
        status = dnnl_primitive_desc_create(desc, &matmul, attributes, engine, NULL);
    return status;
}
#endif

/* ---- Primitives ---- */

static layout layout_of(sw_matrix matrix, int64_t rows, int64_t cols)
{
    int64_t type = matrix.array.dtype == SW_BF16 ? dnnl_bf16 : dnnl_f32;
    int64_t lines = matrix.transposed ? cols : rows;
    /* oneDNN infers the order of the axes from the strides, which for a single row or column say little.
     * Contiguous ones are therefore given as dense and row-major. */
    if (lines == 1 || matrix.stride == 1)
        return (layout){{rows, cols}, {cols, 1}, type};
    return matrix.transposed ? (layout){{rows, cols}, {1, matrix.stride}, type}
                             : (layout){{rows, cols}, {matrix.stride, 1}, type};
}

static signature signature_of(const sw_product *p)
{
    signature s = {{[A] = layout_of(p->a, p->m, p->k),
                    [B] = layout_of(p->b, p->k, p->n),
                    [C] = layout_of(p->c, p->m, p->n)},
                   p->accumulate};
    if (p->bias.data)
        s.operands[BIAS] = layout_of((sw_matrix){p->bias, p->n, false}, 1, p->n);
    return s;
}

static dnnl_status_t describe(dnnl_primitive_desc_t *desc, const signature *s, dnnl_engine_t engine)
{
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t post_ops = NULL;
    dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    if (status == dnnl_success)
        status = dnnl_post_ops_create(&post_ops);
    if (status == dnnl_success && s->accumulate)
        status = append_sum(post_ops);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_set_post_ops(attributes, post_ops);
    if (status == dnnl_success)
        status = describe_matmul(desc, s->operands, attributes, engine);
    if (post_ops)
        dnnl_post_ops_destroy(post_ops);
    if (attributes)
        dnnl_primitive_attr_destroy(attributes);
    return status;
}

static bool is_reference(const_dnnl_primitive_desc_t desc)
{
    const char *name = NULL;
    return dnnl_primitive_desc_query(desc, dnnl_query_impl_info_str, 0, (void *)&name) != dnnl_success ||
           strncmp(name, "ref", 3) == 0;
}

static dnnl_status_t instantiate(primitive *p, const_dnnl_primitive_desc_t desc, dnnl_engine_t engine)
{
    const memory_desc memory[N_OPERANDS] = {
        [A] = dnnl_primitive_desc_query_md(desc, dnnl_query_src_md, 0),
        [B] = dnnl_primitive_desc_query_md(desc, dnnl_query_weights_md, 0),
        [C] = dnnl_primitive_desc_query_md(desc, dnnl_query_dst_md, 0),
        [BIAS] = dnnl_primitive_desc_query_md(desc, dnnl_query_weights_md, 1),
        [SCRATCH] = dnnl_primitive_desc_query_md(desc, dnnl_query_scratchpad_md, 0),
    };
    p->scratch_bytes = dnnl_memory_desc_get_size(memory[SCRATCH]);
    dnnl_status_t status = dnnl_primitive_create(&p->handle, desc);
    for (int i = 0; i < N_OPERANDS && status == dnnl_success; i++)
        if (dnnl_memory_desc_get_size(memory[i]) > 0)
            status = dnnl_memory_create(&p->memories[i], memory[i], engine, DNNL_MEMORY_NONE);
    return status;
}

static void release(primitive *p)
{
    for (int i = 0; i < N_OPERANDS; i++)
        if (p->memories[i])
            dnnl_memory_destroy(p->memories[i]);
    if (p->handle)
        dnnl_primitive_destroy(p->handle);
    *p = (primitive){0};
}

static dnnl_status_t build(primitive *p, const signature *s, dnnl_engine_t engine)
{
    dnnl_primitive_desc_t desc = NULL;
    dnnl_status_t status = describe(&desc, s, engine);
    bool optional = s->operands[A].type == dnnl_bf16;
    if (status == dnnl_success && !(optional && is_reference(desc)))
        status = instantiate(p, desc, engine);
    if (desc)
        dnnl_primitive_desc_destroy(desc);
    if (status != dnnl_success) {
        release(p);
        /* A lack of memory is no ground for another method: the bits would depend on it. */
        if (!optional || status == dnnl_out_of_memory)
            return status;
    }
    p->signature = *s;
    return dnnl_success;
}

/* Finds the primitive in the cache, or builds it in place of the one longest unused. */
static dnnl_status_t find(sw_onednn *onednn, const signature *s, primitive **found)
{
    primitive *oldest = onednn->cache;
    for (primitive *p = onednn->cache; p < onednn->cache + CACHED_PRIMITIVES && oldest->last_use; p++) {
        if (memcmp(&p->signature, s, sizeof *s) == 0) {
            *found = p;
            return dnnl_success;
        }
        if (p->last_use < oldest->last_use)
            oldest = p;
    }
    release(oldest);
    *found = oldest;
    return build(oldest, s, onednn->engine);
}

static dnnl_status_t reserve_scratch(sw_onednn *onednn, size_t bytes)
{
    if (bytes <= onednn->scratch_bytes)
        return dnnl_success;
    free(onednn->scratch);
    bytes = (size_t)sw_round_up((int64_t)bytes, SCRATCH_ALIGNMENT);
    onednn->scratch = aligned_alloc(SCRATCH_ALIGNMENT, bytes);
    onednn->scratch_bytes = onednn->scratch ? bytes : 0;
    return onednn->scratch ? dnnl_success : dnnl_out_of_memory;
}

static dnnl_status_t execute(sw_onednn *onednn, const primitive *p, const sw_product *product)
{
    static const int roles[N_OPERANDS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS,
                                          DNNL_ARG_SCRATCHPAD};
    dnnl_status_t status = reserve_scratch(onednn, p->scratch_bytes);
    void *data[N_OPERANDS] = {product->a.array.data, product->b.array.data, product->c.array.data,
                              product->bias.data, onednn->scratch};
    dnnl_exec_arg_t arguments[N_OPERANDS];
    int n_arguments = 0;
    for (int i = 0; i < N_OPERANDS && status == dnnl_success; i++)
        if (p->memories[i]) {
            status = dnnl_memory_set_data_handle(p->memories[i], data[i]);
            arguments[n_arguments++] = (dnnl_exec_arg_t){roles[i], p->memories[i]};
        }
    if (status == dnnl_success)
        status = dnnl_primitive_execute(p->handle, onednn->stream, n_arguments, arguments);
    return status == dnnl_success ? dnnl_stream_wait(onednn->stream) : status;
}

/* ---- The interface ---- */

static sw_status status_of(dnnl_status_t status)
{
    return status == dnnl_out_of_memory ? SW_ERR_MEMORY : SW_ERR_RUNTIME;
}

/* OpenMP's thread count is a setting of the calling thread. Its functions are looked up, not linked, so that
 * they are those of whichever OpenMP library oneDNN brought in. */
static sw_status find_thread_controls(sw_onednn *onednn)
{
    unsigned runtime = dnnl_version()->cpu_runtime;
    if (runtime == DNNL_RUNTIME_SEQ)
        return SW_OK;
    onednn->get_threads = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    onednn->set_threads = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (runtime == DNNL_RUNTIME_OMP && onednn->get_threads && onednn->set_threads)
        return SW_OK;
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "this oneDNN (runtime '%s') cannot be kept to one thread a worker: use a build of it that "
                   "is sequential or linked to a shared OpenMP library",
                   dnnl_runtime2str(runtime));
}

static sw_status start(sw_onednn *onednn)
{
    SW_TRY(find_thread_controls(onednn));
    dnnl_status_t status = dnnl_engine_create(&onednn->engine, dnnl_cpu, 0);
    if (status == dnnl_success)
        status = dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags);
    if (status != dnnl_success)
        return sw_fail(status_of(status), "oneDNN did not start: %s", dnnl_status2str(status));
    return SW_OK;
}

sw_status sw_onednn_create(sw_onednn **onednn)
{
    *onednn = calloc(1, sizeof **onednn);
    if (!*onednn)
        return sw_fail_memory("oneDNN's primitives");
    sw_status status = start(*onednn);
    if (status != SW_OK) {
        sw_onednn_destroy(*onednn);
        *onednn = NULL;
    }
    return status;
}

void sw_onednn_destroy(sw_onednn *onednn)
{
    if (!onednn)
        return;
    for (int i = 0; i < CACHED_PRIMITIVES; i++)
        if (onednn->cache[i].last_use)
            release(&onednn->cache[i]);
    if (onednn->stream)
        dnnl_stream_destroy(onednn->stream);
    if (onednn->engine)
        dnnl_engine_destroy(onednn->engine);
    free(onednn->scratch);
    free(onednn);
}

sw_status sw_onednn_multiply(sw_onednn *onednn, const sw_product *product)
{
    int threads = onednn->get_threads ? onednn->get_threads() : 1;
    if (threads > 1)
        onednn->set_threads(1);
    signature wanted = signature_of(product);
    primitive *p = NULL;
    dnnl_status_t status = find(onednn, &wanted, &p);
    if (status == dnnl_success) {
        p->last_use = ++onednn->uses;
        if (p->handle)
            status = execute(onednn, p, product);
    }
    if (threads > 1)
        onednn->set_threads(threads);

    if (status != dnnl_success)
        return sw_fail(status_of(status),
                       "oneDNN failed to multiply [%" PRId64 ", %" PRId64 "] by [%" PRId64 ", %" PRId64
                       "]: %s",
                       product->m, product->k, product->k, product->n, dnnl_status2str(status));
    return p->handle ? SW_OK : SW_ERR_UNSUPPORTED;
}

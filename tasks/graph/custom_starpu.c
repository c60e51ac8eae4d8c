/* A program's StarPU codelets as an operation, whose kernels dress a tile up as StarPU's buffers. */
#include <shardweave/starpu.h>

#include "tasks/graph/custom.h"
#include "tasks/graph/graph.h"

/* The arrays of a tile. */
enum { NONE = -1, IN, OUT = IN + SW_MAX_INPUTS, EXTRA, D_OUT, D_IN, N_ARRAYS = D_IN + SW_MAX_INPUTS };

typedef struct pass {
    starpu_cpu_func_t function;
    int n_buffers;
    enum starpu_data_access_mode modes[N_ARRAYS];
    struct buffer {
        int array, copy_of;
    } buffers[N_ARRAYS];
} pass;

/* The graph owns it, and the node's attributes are a pointer to it. */
typedef struct wrapper {
    sw_operation operation;
    int n_inputs;
    pass forward, backward;
    bool vectors;
    void *cl_arg;
} wrapper;

static wrapper *wrapper_of(const void *attributes)
{
    return *(wrapper *const *)attributes;
}

/* The input that an array is, or is the gradient of. */
static int input_of(int array)
{
    return array >= D_IN ? array - D_IN : array < OUT ? array - IN : NONE;
}

static bool is_whole(const wrapper *w, int array)
{
    return input_of(array) != NONE && w->operation.inputs[input_of(array)] == SW_TAKE_WHOLE;
}

/* ---- Running ---- */

typedef struct matrix {
    const void *data;
    int64_t nx, ny;
} matrix;

static matrix matrix_of(const wrapper *w, const sw_tile *tile, int array)
{
    int i = input_of(array);
    if (array == EXTRA)
        return (matrix){tile->extra, tile->shapes->extra_width, tile->rows};
    if (i == NONE)
        return (matrix){array == OUT ? tile->out : tile->d_out, tile->out_width, tile->rows};
    const void *data = array >= D_IN ? tile->d_in[i]
                       : tile->in[i] ? tile->in[i]
                                     : (const void *)tile->integers[i];
    sw_shape shape = tile->shapes->in[i];
    return is_whole(w, array) ? (matrix){data, sw_shape_columns(shape), sw_shape_rows(shape)}
                              : (matrix){data, tile->width[i], tile->rows};
}

typedef union interface {
    struct starpu_matrix_interface matrix;
    struct starpu_vector_interface vector;
} interface;

static interface dress(matrix m, bool as_vector)
{
    uintptr_t address = (uintptr_t)m.data;
    size_t bytes = (size_t)(m.nx * m.ny) * sizeof(float);
    if (as_vector)
        return (interface){.vector = {STARPU_VECTOR_INTERFACE_ID, address, address,
                                      .nx = (uint32_t)(m.nx * m.ny), .elemsize = sizeof(float),
                                      .allocsize = bytes}};
    return (interface){.matrix = {STARPU_MATRIX_INTERFACE_ID, address, address, .nx = (uint32_t)m.nx,
                                  .ny = (uint32_t)m.ny, .ld = (uint32_t)m.nx, .elemsize = sizeof(float),
                                  .allocsize = bytes}};
}

static sw_status run(const sw_tile *tile, const pass *p)
{
    const wrapper *w = wrapper_of(tile->attributes);
    interface interfaces[N_ARRAYS];
    void *buffers[N_ARRAYS];
    for (int b = 0; b < p->n_buffers; b++) {
        matrix m = matrix_of(w, tile, p->buffers[b].array);
        int64_t n = m.nx * m.ny;
        if (n > UINT32_MAX)
            return sw_fail(SW_ERR_SHAPE, "a tile of %lld elements is more than a StarPU buffer can count",
                           (long long)n);
        if (p->buffers[b].copy_of != NONE && n > 0)
            memcpy((void *)m.data, matrix_of(w, tile, p->buffers[b].copy_of).data, (size_t)n * sizeof(float));
        interfaces[b] = dress(m, w->vectors);
        buffers[b] = &interfaces[b];
    }
    p->function(buffers, w->cl_arg);
    return SW_OK;
}

static sw_status run_forward(const sw_tile *tile)
{
    return run(tile, &wrapper_of(tile->attributes)->forward);
}

static sw_status run_backward(const sw_tile *tile)
{
    return run(tile, &wrapper_of(tile->attributes)->backward);
}

/* ---- Which buffer is which ---- */

typedef struct queue {
    int at[N_ARRAYS], n, n_taken;
} queue;

static void put_if(queue *q, bool condition, int array)
{
    if (condition)
        q->at[q->n++] = array;
}

static int take(queue *q)
{
    return q->n_taken++ < q->n ? q->at[q->n_taken - 1] : NONE;
}

static bool can_copy(const wrapper *w, const sw_shapes *shapes, int to, int from)
{
    int i = input_of(from);
    if (to == EXTRA || from == EXTRA || is_whole(w, from) ||
        (i != NONE && w->operation.inputs[i] == SW_TAKE_INTEGERS))
        return false;
    return sw_shape_equal(i == NONE ? shapes->out : shapes->in[i],
                          input_of(to) == NONE ? shapes->out : shapes->in[input_of(to)]);
}

static sw_status match(const wrapper *w, const sw_shapes *shapes, pass *p, queue reads, queue writes)
{
    const char *name = p == &w->forward ? "forward" : "backward";
    for (int b = 0; b < p->n_buffers; b++) {
        struct buffer *buffer = &p->buffers[b];
        *buffer = (struct buffer){take(p->modes[b] == STARPU_R ? &reads : &writes), NONE};
        bool is_sum = buffer->array >= D_IN && is_whole(w, buffer->array);
        if (is_sum && p->modes[b] != STARPU_RW)
            return sw_fail(SW_ERR_ARGUMENT, "the %s codelet's buffer %d is a sum, so it must be STARPU_RW",
                           name, b);
        if (!is_sum && p->modes[b] == STARPU_RW)
            buffer->copy_of = take(&reads);
        if (buffer->array != NONE && buffer->copy_of != NONE &&
            !can_copy(w, shapes, buffer->array, buffer->copy_of))
            return sw_fail(
                SW_ERR_SHAPE,
                "the %s codelet's buffer %d is STARPU_RW, but what it reads and what it writes are "
                "not rows of floats of one shape",
                name, b);
    }
    if (reads.n_taken != reads.n || writes.n_taken != writes.n)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the %s codelet reads %d buffers and writes %d, but must read %d and write %d", name,
                       reads.n_taken, writes.n_taken, reads.n, writes.n);
    return SW_OK;
}

static sw_status match_passes(wrapper *w, const sw_shapes *shapes)
{
    queue inputs = {0}, results = {{OUT}, .n = 1}, saved = {{D_OUT}, .n = 1}, gradients = {0};
    for (int i = 0; i < w->n_inputs; i++) {
        put_if(&inputs, true, IN + i);
        put_if(&saved, w->operation.saves & SW_SAVE_INPUT(i), IN + i);
        put_if(&gradients, w->operation.inputs[i] != SW_TAKE_INTEGERS, D_IN + i);
    }
    put_if(&results, shapes->extra_width > 0, EXTRA);
    put_if(&saved, w->operation.saves & SW_SAVE_OUTPUT, OUT);
    put_if(&saved, shapes->extra_width > 0, EXTRA);
    SW_TRY(match(w, shapes, &w->forward, inputs, results));
    return w->backward.function ? match(w, shapes, &w->backward, saved, gradients) : SW_OK;
}

/* The program's rule sees its cl_arg as the attributes. */
static sw_status shape_rule(sw_shapes *shapes)
{
    const void *attributes = shapes->attributes;
    wrapper *w = wrapper_of(attributes);
    shapes->attributes = w->cl_arg;
    SW_TRY(sw_operation_infer(&w->operation, shapes));
    shapes->attributes = attributes;
    return match_passes(w, shapes);
}

/* ---- Declaring ---- */

static sw_status read_codelet(const char *name, const struct starpu_codelet *codelet, pass *p)
{
    if (!codelet || !codelet->cpu_funcs[0])
        return sw_fail(SW_ERR_ARGUMENT, "the operation '%s' needs a codelet with cpu_funcs[0]", name);
    int most = codelet->dyn_modes ? N_ARRAYS : (int)sw_min(N_ARRAYS, STARPU_NMAXBUFS);
    if (codelet->nbuffers < 1 || codelet->nbuffers > most)
        return sw_fail(SW_ERR_ARGUMENT,
                       "a codelet of '%s' has nbuffers %d, but needs a fixed number up to %d", name,
                       codelet->nbuffers, most);
    *p = (pass){codelet->cpu_funcs[0], .n_buffers = codelet->nbuffers};
    for (int b = 0; b < p->n_buffers; b++) {
        p->modes[b] = STARPU_CODELET_GET_MODE(codelet, b);
        if (p->modes[b] != STARPU_R && p->modes[b] != STARPU_W && p->modes[b] != STARPU_RW)
            return sw_fail(SW_ERR_UNSUPPORTED,
                           "buffer %d of a codelet of '%s' has mode %d, but must be STARPU_R, STARPU_W or "
                           "STARPU_RW",
                           b, name, (int)p->modes[b]);
    }
    return SW_OK;
}

static sw_status wrap(wrapper *w, const sw_starpu_operation *theirs)
{
    sw_starpu_operation given;
    SW_TRY(sw_struct_import(&given, sizeof given, theirs, "sw_starpu_operation"));
    SW_TRY(sw_operation_import(&w->operation, given.operation, &w->n_inputs));
    w->vectors = given.vectors;
    SW_TRY(read_codelet(w->operation.name, given.forward, &w->forward));
    return given.backward ? read_codelet(w->operation.name, given.backward, &w->backward) : SW_OK;
}

sw_value *sw_apply_starpu(sw_graph *graph, const sw_starpu_operation *operation, sw_value *const *inputs,
                          const void *cl_arg, size_t cl_arg_bytes)
{
    wrapper *w = sw_graph_copy(graph, &(wrapper){0}, sizeof *w);
    if (!w || !sw_graph_keep(graph, wrap(w, operation)))
        return NULL;
    w->cl_arg = cl_arg_bytes ? sw_graph_copy(graph, cl_arg, cl_arg_bytes) : NULL;
    sw_operation dressed = w->operation;
    dressed.size = sizeof dressed;
    dressed.shape_rule = shape_rule;
    dressed.all_gradients = true;
    dressed.cpu = (sw_kernels){run_forward, w->backward.function ? run_backward : NULL};
    dressed.cuda = dressed.opencl = (sw_kernels){0};
    return sw_apply(graph, &dressed, inputs, &w, sizeof(wrapper *));
}

/* Runs a graph of cuDNN one operation after another. What a product's lengths or a ragged tensor leave out is
 * NaN, and so is the workspace after a run. */
#include "tests/devices/stand_in/cudnn_nodes.h"

#include <math.h>

/* ---- Tensors, while a graph runs ---- */

typedef struct execution {
    const node *graph;
    node pack;
    float constants[MOST_VALUES];
    int64_t workspace_bytes;
} execution;

typedef struct view {
    const int64_t *sizes, *strides;
    float *values;
    int64_t extent;
} view;

static bool advance(int64_t *at, const int64_t *sizes)
{
    int axis = AXES;
    while (axis-- > 0 && ++at[axis] == sizes[axis])
        at[axis] = 0;
    return axis >= 0;
}

#define EACH_INDEX(at, sizes) for (int64_t at[AXES] = {0}, more = 1; more; more = advance(at, sizes))

/* An axis shorter than that of `whole` is shared by runs of its indices. */
static int64_t offset_in(view v, const int64_t *at, const int64_t *whole)
{
    int64_t offset = 0;
    for (int axis = 0; axis < AXES; axis++)
        offset += (v.sizes[axis] < whole[axis] ? at[axis] * v.sizes[axis] / whole[axis] : at[axis]) *
                  v.strides[axis];
    return offset;
}

static int64_t place_in_pack(const node *pack, const node *tensor)
{
    const struct attribute *ids = find(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (int64_t i = 0; i < ids->count; i++)
        if (ids->values[i] == *VALUES(tensor, TENSOR_UNIQUE_ID))
            return i;
    broken("that every tensor which is not virtual has an address");
}

static char *address_of(const execution *e, const node *tensor)
{
    int64_t address = VALUES(&e->pack, VARIANT_PACK_DATA_POINTERS)[place_in_pack(&e->pack, tensor)];
    RULE(address % *VALUES(tensor, TENSOR_BYTE_ALIGNMENT) == 0);
    return pointer_of(address);
}

/* An element of a tensor of lengths or of starts; or `otherwise` if there is no such tensor. */
static int64_t integer_in(const execution *e, const node *tensor, int64_t i, int64_t otherwise)
{
    if (!tensor)
        return otherwise;
    RULE(*VALUES(tensor, TENSOR_DATA_TYPE) == CUDNN_DATA_INT32 && i < *VALUES(tensor, TENSOR_DIMENSIONS));
    return *(int32_t *)on_host(address_of(e, tensor) + i * 4, 4);
}

/* Cuts `sizes` down to one sample of a tensor, and returns the element at which that starts. */
static int64_t find_sample(const execution *e, const node *tensor, view v, int64_t sample, int64_t *sizes)
{
    const node *starts = LINKED(tensor, TENSOR_RAGGED_OFFSET_DESC);
    memcpy(sizes, v.sizes, AXES * sizeof *sizes);
    sizes[0] = 1;
    if (!starts)
        return sample * v.strides[0];
    const node *product = first_operation(e->graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    int rows = v.strides[3] > v.strides[2] ? 3 : 2;
    int64_t start = integer_in(e, starts, sample, 0);
    sizes[rows] = integer_in(e, LINKED(product, OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC), sample, -1);
    RULE(sizes[rows] >= 0 && sizes[rows] <= v.sizes[rows]);
    RULE(start + sizes[rows] * v.strides[rows] <= integer_in(e, starts, sample + 1, 0));
    return start;
}

static void move(const execution *e, const node *tensor, view v, bool out)
{
    int64_t type = *VALUES(tensor, TENSOR_DATA_TYPE), size = type == CUDNN_DATA_BFLOAT16 ? 2 : 4, sizes[AXES];
    if (*VALUES(tensor, TENSOR_IS_BY_VALUE)) {
        *v.values = e->constants[place_in_pack(&e->pack, tensor)];
        return;
    }
    for (int64_t sample = 0; sample < v.sizes[0]; sample++) {
        char *start = address_of(e, tensor) + find_sample(e, tensor, v, sample, sizes) * size;
        if (sizes[2] * sizes[3] == 0)
            continue;
        int64_t last = offset_in(v, (int64_t[]){0, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1}, v.sizes);
        void *data = on_host(start, (size_t)((last + 1) * size));
        float *values = v.values + sample * v.strides[0];
        EACH_INDEX (at, sizes) {
            int64_t i = offset_in(v, at, v.sizes);
            if (out)
                store_element(data, size == 2, i, values[i]);
            else
                values[i] =
                    type == CUDNN_DATA_INT32 ? (float)((int32_t *)data)[i] : load_element(data, size == 2, i);
        }
    }
}

static view view_of(const execution *e, node *tensor, bool is_result)
{
    if (!tensor)
        return (view){0};
    view v = {VALUES(tensor, TENSOR_DIMENSIONS), VALUES(tensor, TENSOR_STRIDES), tensor->values, 1};
    for (int axis = 0; axis < AXES; axis++)
        v.extent += (v.sizes[axis] - 1) * v.strides[axis];
    RULE(is_result ? !v.values : v.values || !*VALUES(tensor, TENSOR_IS_VIRTUAL));
    if (v.values)
        return v;
    RULE(v.values = tensor->values = malloc((size_t)v.extent * sizeof(float)));
    memset(v.values, 0xff, (size_t)v.extent * sizeof(float));
    if (!is_result)
        move(e, tensor, v, false);
    return v;
}

/* ---- Operations ---- */

static void multiply(const execution *e, const node *o, view y)
{
    view a = view_of(e, LINKED(o, OPERATION_MATMUL_ADESC), false),
         b = view_of(e, LINKED(o, OPERATION_MATMUL_BDESC), false);
    int64_t sample = -1, m = 0, n = 0, depth = 0;
    RULE(a.sizes[2] == y.sizes[2] && a.sizes[3] == b.sizes[2] && b.sizes[3] == y.sizes[3]);
    EACH_INDEX (at, y.sizes) {
        if (at[0] != sample) {
            sample = at[0];
            m = integer_in(e, LINKED(o, OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC), sample, y.sizes[2]);
            n = integer_in(e, LINKED(o, OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC), sample, y.sizes[3]);
            depth = integer_in(e, LINKED(o, OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC), sample, a.sizes[3]);
            RULE(m <= y.sizes[2] && n <= y.sizes[3] && depth <= a.sizes[3]);
        }
        if (at[2] >= m || at[3] >= n)
            continue;
        const int64_t whole[] = {y.sizes[0], y.sizes[1], 1, 1};
        const float *row = a.values + offset_in(a, (int64_t[]){at[0], at[1], at[2], 0}, whole);
        const float *column = b.values + offset_in(b, (int64_t[]){at[0], at[1], 0, at[3]}, whole);
        float sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += row[k * a.strides[3]] * column[k * b.strides[2]];
        y.values[offset_in(y, at, y.sizes)] = sum;
    }
}

static float apply(int64_t mode, const float *in)
{
    switch (mode) {
    case CUDNN_POINTWISE_ADD:
        return in[0] + in[1];
    case CUDNN_POINTWISE_SUB:
        return in[0] - in[1];
    case CUDNN_POINTWISE_MUL:
        return in[0] * in[1];
    case CUDNN_POINTWISE_DIV:
        return in[0] / in[1];
    case CUDNN_POINTWISE_EXP:
        return expf(in[0]);
    case CUDNN_POINTWISE_LOG:
        return logf(in[0]);
    case CUDNN_POINTWISE_CMP_GE:
        return in[0] >= in[1] ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GT:
        return in[0] > in[1] ? 1 : 0;
    case CUDNN_POINTWISE_CMP_LT:
        return in[0] < in[1] ? 1 : 0;
    case CUDNN_POINTWISE_LOGICAL_AND:
        return in[0] != 0 && in[1] != 0 ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
        return in[2] != 0 ? in[0] : in[1];
    default:
        broken("that a mode is one which the stand-in knows");
    }
}

static void map(const execution *e, const node *operation, view y)
{
    const node *how = LINKED(operation, OPERATION_POINTWISE_PW_DESCRIPTOR);
    const view inputs[] = {view_of(e, LINKED(operation, OPERATION_POINTWISE_XDESC), false),
                           view_of(e, LINKED(operation, OPERATION_POINTWISE_BDESC), false),
                           view_of(e, LINKED(operation, OPERATION_POINTWISE_TDESC), false)};
    int64_t mode = *VALUES(how, POINTWISE_MODE);
    EACH_INDEX (at, y.sizes) {
        float in[3] = {0};
        for (int i = 0; i < 3 && inputs[i].values; i++)
            in[i] = inputs[i].values[offset_in(inputs[i], at, y.sizes)];
        y.values[offset_in(y, at, y.sizes)] =
            mode == CUDNN_POINTWISE_GEN_INDEX ? (float)at[*VALUES(how, POINTWISE_AXIS)] : apply(mode, in);
    }
}

static void reduce(view y, view x, bool largest)
{
    for (int64_t i = 0; i < y.extent; i++)
        y.values[i] = largest ? -INFINITY : 0;
    EACH_INDEX (at, x.sizes) {
        float *result = y.values + offset_in(y, at, x.sizes), term = x.values[offset_in(x, at, x.sizes)];
        *result = largest ? fmaxf(*result, term) : *result + term;
    }
}

static void run_operation(const execution *e, const node *o)
{
    node *result =
        o->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR      ? LINKED(o, OPERATION_MATMUL_CDESC)
        : o->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR ? LINKED(o, OPERATION_POINTWISE_YDESC)
        : o->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR ? LINKED(o, OPERATION_REDUCTION_YDESC)
                                                                  : LINKED(o, OPERATION_RESHAPE_YDESC);
    RULE(result);
    view y = view_of(e, result, true);
    if (o->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
        multiply(e, o, y);
    } else if (o->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
        map(e, o, y);
    } else if (o->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        reduce(y, view_of(e, LINKED(o, OPERATION_REDUCTION_XDESC), false),
               *VALUES(LINKED(o, OPERATION_REDUCTION_DESC), REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_MAX);
    } else {
        view x = view_of(e, LINKED(o, OPERATION_RESHAPE_XDESC), false);
        RULE(x.extent == y.extent);
        memcpy(y.values, x.values, (size_t)x.extent * sizeof(float));
    }
    if (!*VALUES(result, TENSOR_IS_VIRTUAL))
        move(e, result, y, true);
}

/* All of an operation's attributes are links. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH_LINK(link, graph)                                                                               \
    for (int64_t o = 0; o < find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count; o++)                          \
        for (node *from = pointer_of(VALUES(graph, OPERATIONGRAPH_OPS)[o]), *link = from; from; from = NULL) \
            for (int a = 0; a < from->n_attributes && (link = pointer_of(*from->attributes[a].values)); a++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void run_graph(void *argument)
{
    const execution *e = argument;
    const struct attribute *operations = find(e->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    size_t bytes = (size_t)e->workspace_bytes;
    unsigned char *workspace = on_host(pointer_of(*VALUES(&e->pack, VARIANT_PACK_WORKSPACE)), bytes);
    if (cudnnGetVersion() < 91800 && first_operation(e->graph, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR))
        EACH_LINK (tensor, e->graph) /* These versions' ragged backward pass needs a clean workspace. */
            RULE(!find(tensor, CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC) || !memchr(workspace, 0xff, bytes));
    memset(workspace, 0xff, bytes);
    for (int64_t i = 0; i < operations->count; i++)
        run_operation(e, pointer_of(operations->values[i]));
    EACH_LINK (tensor, e->graph) {
        free(tensor->values);
        tensor->values = NULL;
    }
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    const node *plan = executionPlan, *configuration = configuration_of(plan);
    execution e = {configuration->graph, *(node *)variantPack, {0}, workspace_bytes(plan)};
    RULE(plan->finalised && e.pack.finalised && configuration->is_exact);
    EACH_LINK (tensor, e.graph)
        if (tensor->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && *VALUES(tensor, TENSOR_IS_BY_VALUE)) {
            int64_t place = place_in_pack(&e.pack, tensor);
            const void *value = pointer_of(VALUES(&e.pack, VARIANT_PACK_DATA_POINTERS)[place]);
            e.constants[place] = *VALUES(tensor, TENSOR_DATA_TYPE) == CUDNN_DATA_INT32
                                     ? (float)*(const int32_t *)value
                                     : *(const float *)value;
        }
    note("cudnnBackendExecute");
    enqueue(handle->stream, run_graph, &e, sizeof e);
    return CUDNN_STATUS_SUCCESS;
}

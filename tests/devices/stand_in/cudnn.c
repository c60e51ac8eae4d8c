/* cuDNN's back end: it keeps descriptors' attributes, and runs a graph one operation after another. Whether
 * the real one would recognise a graph, it cannot tell.
 *
 * Its first engine is not deterministic. The second needs so much workspace that few samples fit. */
#include "tests/devices/stand_in/stand_in.h"

#include <math.h>

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

enum { AXES = 4, MOST_VALUES = 64, WORKSPACE_BYTES_A_SAMPLE = 60 << 20 };

typedef struct node {
    cudnnBackendDescriptorType_t type;
    bool finalised, is_exact;
    int n_attributes;
    struct attribute {
        cudnnBackendAttributeName_t name;
        int64_t count, values[MOST_VALUES];
    } attributes[8];
    const struct node *graph; /* of an engine's configuration */
    float *values;            /* of a tensor, by its strides, while its graph runs */
} node;

struct cudnnContext {
    cudaStream_t stream;
};

static const struct attribute *find(const node *n, cudnnBackendAttributeName_t name)
{
    for (int i = 0; i < n->n_attributes; i++)
        if (n->attributes[i].name == name)
            return &n->attributes[i];
    return NULL;
}

static const int64_t *values_of(const node *n, cudnnBackendAttributeName_t name)
{
    const struct attribute *found = find(n, name);
    RULE(found);
    return found->values;
}

static void *pointer_of(int64_t value)
{
    return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
}

#define VALUES(n, name) values_of(n, CUDNN_ATTR_##name)
#define LINKED(n, name) ((node *)(find(n, CUDNN_ATTR_##name) ? pointer_of(*VALUES(n, name)) : NULL))

/* ---- Handles and descriptors ---- */

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    *handle = new_object(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    drop_object(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    (void)status;
    return "the stand-in's fault";
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    node *made = *descriptor = new_object(sizeof *made);
    made->type = descriptorType;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    drop_object(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements)
{
    node *n = descriptor;
    RULE(!n->finalised && n->n_attributes < 8 && elementCount <= MOST_VALUES);
    bool is_link = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    size_t bytes = is_link || attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_VOID_PTR ||
                           attributeType == CUDNN_TYPE_HANDLE
                       ? 8
                   : attributeType == CUDNN_TYPE_BOOLEAN ? 1
                                                         : 4;
    struct attribute *added = &n->attributes[n->n_attributes++];
    added->name = attributeName;
    for (; added->count < elementCount; added->count++) {
        memcpy(&added->values[added->count], (const char *)arrayOfElements + (size_t)added->count * bytes,
               bytes);
        RULE(!is_link || ((node *)pointer_of(added->values[added->count]))->finalised);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    node *n = descriptor;
    RULE(!n->finalised);
    if (n->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && is_faulty("unknown graph"))
        return CUDNN_STATUS_NOT_SUPPORTED;
    n->finalised = true;
    return CUDNN_STATUS_SUCCESS;
}

static const node *configuration_of(const node *plan)
{
    const node *configuration = LINKED(plan, EXECUTION_PLAN_ENGINE_CONFIG);
    RULE(configuration);
    return configuration;
}

static int64_t workspace_bytes(const node *plan)
{
    const node *first = pointer_of(*VALUES(configuration_of(plan)->graph, OPERATIONGRAPH_OPS));
    const node *tensor = pointer_of(first->attributes[1].values[0]);
    return *VALUES(tensor, TENSOR_DIMENSIONS) * WORKSPACE_BYTES_A_SAMPLE;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements)
{
    const node *n = descriptor;
    node **out = arrayOfElements;
    RULE(n->finalised);
    *elementCount = 1;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        RULE(requestedElementCount >= 2);
        for (*elementCount = 0; *elementCount < 2; ++*elementCount)
            *out[*elementCount] = (node){CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, *elementCount == 1,
                                         .graph = LINKED(n, ENGINEHEUR_OPERATION_GRAPH)};
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        RULE((*out)->type == CUDNN_BACKEND_ENGINE_DESCRIPTOR);
        (*out)->finalised = true;
        (*out)->is_exact = n->is_exact;
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *(cudnnBackendNumericalNote_t *)arrayOfElements =
            n->is_exact ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    } else {
        RULE(attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && attributeType == CUDNN_TYPE_INT64);
        *(int64_t *)arrayOfElements = workspace_bytes(n);
    }
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Tensors, while a graph runs ---- */

typedef struct execution {
    const node *graph;
    node pack;
    float constants[MOST_VALUES];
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

static void move(const execution *e, const node *tensor, view v, bool out)
{
    bool bf16 = *VALUES(tensor, TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16;
    int64_t place = place_in_pack(&e->pack, tensor),
            address = VALUES(&e->pack, VARIANT_PACK_DATA_POINTERS)[place];
    if (*VALUES(tensor, TENSOR_IS_BY_VALUE)) {
        *v.values = e->constants[place];
        return;
    }
    RULE(address % *VALUES(tensor, TENSOR_BYTE_ALIGNMENT) == 0);
    void *data = on_host(pointer_of(address), (size_t)v.extent * (bf16 ? 2 : 4));
    EACH_INDEX (at, v.sizes) {
        int64_t offset = offset_in(v, at, v.sizes);
        if (out)
            store_element(data, bf16, offset, v.values[offset]);
        else
            v.values[offset] = load_element(data, bf16, offset);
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
    RULE(v.values = tensor->values = calloc((size_t)v.extent, sizeof(float)));
    if (!is_result)
        move(e, tensor, v, false);
    return v;
}

/* ---- Operations ---- */

static void multiply(view y, view a, view b)
{
    RULE(a.sizes[2] == y.sizes[2] && a.sizes[3] == b.sizes[2] && b.sizes[3] == y.sizes[3]);
    EACH_INDEX (at, y.sizes) {
        const int64_t whole[] = {y.sizes[0], y.sizes[1], 1, 1};
        const float *row = a.values + offset_in(a, (int64_t[]){at[0], at[1], at[2], 0}, whole);
        const float *column = b.values + offset_in(b, (int64_t[]){at[0], at[1], 0, at[3]}, whole);
        float sum = 0;
        for (int64_t k = 0; k < a.sizes[3]; k++)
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
        multiply(y, view_of(e, LINKED(o, OPERATION_MATMUL_ADESC), false),
                 view_of(e, LINKED(o, OPERATION_MATMUL_BDESC), false));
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
    execution e = {configuration->graph, *(node *)variantPack, {0}};
    RULE(plan->finalised && e.pack.finalised && configuration->is_exact);
    on_host(pointer_of(*VALUES(&e.pack, VARIANT_PACK_WORKSPACE)), (size_t)workspace_bytes(plan));
    EACH_LINK (tensor, e.graph)
        if (tensor->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && *VALUES(tensor, TENSOR_IS_BY_VALUE)) {
            int64_t place = place_in_pack(&e.pack, tensor);
            e.constants[place] = *(float *)pointer_of(VALUES(&e.pack, VARIANT_PACK_DATA_POINTERS)[place]);
        }
    note("cudnnBackendExecute");
    enqueue(handle->stream, run_graph, &e, sizeof e);
    return CUDNN_STATUS_SUCCESS;
}

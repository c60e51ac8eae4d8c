#include "codelets/accelerator/cuda/fusion.h"

#define FUNCTIONS(X)                                                                                         \
    X(cudnnBackendCreateDescriptor)                                                                          \
    X(cudnnBackendDestroyDescriptor)                                                                         \
    X(cudnnBackendExecute)                                                                                   \
    X(cudnnBackendFinalize)                                                                                  \
    X(cudnnBackendGetAttribute)                                                                              \
    X(cudnnBackendSetAttribute)                                                                              \
    X(cudnnCreate)                                                                                           \
    X(cudnnDestroy)                                                                                          \
    X(cudnnGetErrorString)                                                                                   \
    X(cudnnGetVersion)                                                                                       \
    X(cudnnSetStream)
SW_LIBRARY(sw_cudnn_library, "libcudnn.so." SW_TEXT_OF(CUDNN_MAJOR), dnn, FUNCTIONS);

typedef cudnnBackendDescriptor_t descriptor;

/* One of these stands for the device. */
static cudnnHandle_t handle;
static descriptor properties;

/* ---- Descriptors: each is created, set and finalised ---- */

static descriptor create(sw_fusion *f, cudnnBackendDescriptorType_t type)
{
    descriptor made = NULL;
    if (!f->failure)
        f->failure = f->n_descriptors < SW_COUNT(f->descriptors)
                         ? dnn.cudnnBackendCreateDescriptor(type, &made)
                         : CUDNN_STATUS_NOT_SUPPORTED;
    if (!f->failure)
        f->descriptors[f->n_descriptors++] = made;
    return made;
}

static void set(sw_fusion *f, descriptor d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, size_t count, const void *values)
{
    if (!f->failure)
        f->failure = dnn.cudnnBackendSetAttribute(d, name, type, (int64_t)count, values);
}

/* A link to nothing is left out. */
static void link_to(sw_fusion *f, descriptor d, cudnnBackendAttributeName_t name, descriptor other)
{
    if (other)
        set(f, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
}

static descriptor finalise(sw_fusion *f, descriptor d)
{
    if (!f->failure)
        f->failure = dnn.cudnnBackendFinalize(d);
    return d;
}

/* Returns how many values there are. */
static int64_t get(sw_fusion *f, descriptor d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, size_t capacity, void *values)
{
    int64_t count = 0;
    if (!f->failure)
        f->failure = dnn.cudnnBackendGetAttribute(d, name, type, (int64_t)capacity, &count, values);
    return f->failure ? 0 : sw_min(count, (int64_t)capacity);
}

static void drop_from(sw_fusion *f, size_t first)
{
    while (f->n_descriptors > first)
        dnn.cudnnBackendDestroyDescriptor(f->descriptors[--f->n_descriptors]);
}

void sw_fusion_clear(sw_fusion *f)
{
    drop_from(f, 0);
    memset(f, 0, sizeof *f);
}

/* ---- The device ---- */

static cudnnStatus_t describe_device(const char *json)
{
    sw_fusion f = {0};
    descriptor d = create(&f, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    set(&f, d, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, strlen(json) + 1, json);
    finalise(&f, d);
    if (f.failure)
        drop_from(&f, 0);
    else
        properties = d;
    return f.failure;
}

sw_status sw_fusions_open(const char *described, int64_t *version)
{
    if (!handle && !properties) {
        SW_TRY(sw_library_load(&sw_cudnn_library));
        cudnnStatus_t code = described ? describe_device(described) : dnn.cudnnCreate(&handle);
        if (code != CUDNN_STATUS_SUCCESS) {
            handle = NULL;
            return sw_fail(SW_ERR_UNSUPPORTED, "cuDNN does not start: %s", dnn.cudnnGetErrorString(code));
        }
    }
    *version = (int64_t)dnn.cudnnGetVersion();
    return SW_OK;
}

void sw_fusions_close(void)
{
    if (handle)
        dnn.cudnnDestroy(handle);
    if (properties)
        dnn.cudnnBackendDestroyDescriptor(properties);
    handle = NULL;
    properties = NULL;
}

/* ---- Tensors ---- */

static sw_fused_tensor describe(sw_fusion *f, sw_fused_tensor t, int64_t number, bool by_value)
{
    bool is_virtual = number >= SW_MOST_FUSED_OPERANDS;
    descriptor d = create(f, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(f, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &t.type);
    set(f, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, SW_FUSION_AXES, t.sizes);
    set(f, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, SW_FUSION_AXES, t.strides);
    set(f, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &(int64_t){number + 1});
    set(f, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
        &(int64_t){t.type == CUDNN_DATA_FLOAT && !is_virtual ? 4 : 16});
    set(f, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    set(f, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    link_to(f, d, CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, t.starts);
    t.descriptor = finalise(f, d);
    if (!is_virtual)
        f->operands[f->n_operands++] = number;
    return t;
}

sw_fused_tensor sw_fuse_operand(sw_fusion *f, int number, sw_fused_tensor like)
{
    return describe(f, like, number, false);
}

sw_fused_tensor sw_fuse_constant(sw_fusion *f, int number, cudnnDataType_t type)
{
    return describe(f, (sw_fused_tensor){type, {1, 1, 1, 1}, .strides = {1, 1, 1, 1}}, number, true);
}

sw_fused_tensor sw_fuse_inner(sw_fusion *f, sw_fused_tensor like)
{
    return describe(f, like, SW_MOST_FUSED_OPERANDS + (int64_t)f->n_descriptors, false);
}

/* ---- Operations ---- */

static void add_operation(sw_fusion *f, descriptor operation)
{
    if (f->n_operations == SW_COUNT(f->operations))
        f->failure = CUDNN_STATUS_NOT_SUPPORTED;
    else
        f->operations[f->n_operations++] = finalise(f, operation);
}

sw_fused_tensor sw_fuse_product(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor a, sw_fused_tensor b,
                                sw_fused_sides sides)
{
    descriptor how = create(f, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set(f, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    descriptor operation = create(f, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_DESC, finalise(f, how));
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor);
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor);
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, y.descriptor);
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, sides.m);
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, sides.n);
    link_to(f, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, sides.k);
    add_operation(f, operation);
    return y;
}

static descriptor pointwise_mode(sw_fusion *f, cudnnPointwiseMode_t mode, sw_fused_tensor y)
{
    cudnnDataType_t precision = y.type == CUDNN_DATA_BFLOAT16 ? CUDNN_DATA_FLOAT : y.type;
    descriptor how = create(f, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(f, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    set(f, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &precision);
    return how;
}

static sw_fused_tensor add_pointwise(sw_fusion *f, sw_fused_tensor y, descriptor how,
                                     const sw_fused_tensor *inputs, size_t n_inputs)
{
    static const cudnnBackendAttributeName_t places[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                         CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                         CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    descriptor operation = create(f, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    link_to(f, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalise(f, how));
    for (size_t i = 0; i < n_inputs && i < SW_COUNT(places); i++)
        link_to(f, operation, places[i], inputs[i].descriptor);
    link_to(f, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.descriptor);
    add_operation(f, operation);
    return y;
}

sw_fused_tensor sw_fuse_pointwise(sw_fusion *f, sw_fused_tensor y, cudnnPointwiseMode_t mode,
                                  const sw_fused_tensor *inputs, size_t n_inputs)
{
    return add_pointwise(f, y, pointwise_mode(f, mode, y), inputs, n_inputs);
}

sw_fused_tensor sw_fuse_index(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor x, int64_t axis)
{
    descriptor how = pointwise_mode(f, CUDNN_POINTWISE_GEN_INDEX, y);
    set(f, how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &axis);
    return add_pointwise(f, y, how, &x, 1);
}

sw_fused_tensor sw_fuse_reduction(sw_fusion *f, sw_fused_tensor y, cudnnReduceTensorOp_t how,
                                  sw_fused_tensor x)
{
    descriptor kind = create(f, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set(f, kind, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &how);
    set(f, kind, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    descriptor operation = create(f, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    link_to(f, operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalise(f, kind));
    link_to(f, operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor);
    link_to(f, operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y.descriptor);
    add_operation(f, operation);
    return y;
}

sw_fused_tensor sw_fuse_view(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor x)
{
    descriptor operation = create(f, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    link_to(f, operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor);
    link_to(f, operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y.descriptor);
    add_operation(f, operation);
    return y;
}

/* ---- Compiling ---- */

static size_t ask_heuristics(sw_fusion *f, descriptor *configurations, size_t most)
{
    descriptor graph = create(f, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(f, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, f->n_operations,
        f->operations);
    if (handle)
        set(f, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    descriptor heuristics = create(f, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    link_to(f, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finalise(f, graph));
    link_to(f, heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, properties);
    set(f, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1,
        &(cudnnBackendHeurMode_t){CUDNN_HEUR_MODE_A});
    for (size_t i = 0; i < most; i++)
        configurations[i] = create(f, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return (size_t)get(f, finalise(f, heuristics), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                       CUDNN_TYPE_BACKEND_DESCRIPTOR, most, configurations);
}

static bool repeats_its_bits(sw_fusion *f, descriptor engine)
{
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t n =
        get(f, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, SW_COUNT(notes), notes);
    while (n > 0 && notes[n - 1] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
        n--;
    return n == 0;
}

static sw_status check(const sw_fusion *f, const char *what)
{
    return f->failure ? sw_fail(SW_ERR_UNSUPPORTED, "%s (%s)", what, dnn.cudnnGetErrorString(f->failure))
                      : SW_OK;
}

static sw_status try_configuration(sw_fusion *f, descriptor configuration, int64_t most_bytes)
{
    descriptor engine = create(f, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(f, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    get(f, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &f->engine);
    if (!repeats_its_bits(f, engine))
        return sw_fail(SW_ERR_UNSUPPORTED, "its engine is not deterministic");

    descriptor plan = configuration; /* Building a plan loads its kernels, which takes a device. */
    if (handle) {
        plan = create(f, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        link_to(f, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
        set(f, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
        finalise(f, plan);
    }
    get(f, plan, handle ? CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE : CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
        CUDNN_TYPE_INT64, 1, &f->workspace_bytes);
    SW_TRY(check(f, "it cannot build its kernel"));
    if (f->workspace_bytes > most_bytes)
        return sw_fail(SW_ERR_UNSUPPORTED, "it needs %lld KiB of workspace, and the plan has %lld",
                       (long long)sw_ceil_div(f->workspace_bytes, SW_KIB), (long long)(most_bytes / SW_KIB));
    f->plan = plan;
    return SW_OK;
}

sw_status sw_fusion_compile(sw_fusion *f, int64_t most_bytes)
{
    descriptor configurations[8];
    size_t n = ask_heuristics(f, configurations, SW_COUNT(configurations)), n_before = f->n_descriptors;
    SW_TRY(check(f, "it does not take the graph"));
    sw_status status = n > 0 ? SW_OK : sw_fail(SW_ERR_UNSUPPORTED, "it offers no engine");
    for (size_t i = 0; i < n && !f->plan; i++) {
        drop_from(f, n_before);
        f->failure = CUDNN_STATUS_SUCCESS; /* Heuristics may suggest what then cannot be built. */
        status = try_configuration(f, configurations[i], most_bytes);
    }
    return status;
}

/* ---- Running ---- */

sw_status sw_fusion_run(const sw_fusion *f, void *queue, void *const *addresses, void *workspace)
{
    int64_t ids[SW_MOST_FUSED_OPERANDS];
    void *places[SW_MOST_FUSED_OPERANDS];
    for (size_t i = 0; i < f->n_operands; i++) {
        ids[i] = f->operands[i] + 1;
        places[i] = addresses[f->operands[i]];
    }
    sw_fusion call = {.failure = dnn.cudnnSetStream(handle, queue)};
    descriptor pack = create(&call, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&call, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, f->n_operands, ids);
    set(&call, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, f->n_operands, places);
    set(&call, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalise(&call, pack);
    cudnnStatus_t code = call.failure ? call.failure : dnn.cudnnBackendExecute(handle, f->plan, pack);
    drop_from(&call, 0);
    return code == CUDNN_STATUS_SUCCESS
               ? SW_OK
               : sw_fail(SW_ERR_RUNTIME, "cuDNN failed: %s", dnn.cudnnGetErrorString(code));
}

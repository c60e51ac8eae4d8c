/* cuDNN's back end: it keeps descriptors' attributes. Whether the real one would recognise a graph, it cannot
 * tell. Its first engine is not deterministic, and the second needs the workspace that the real one does.
 *
 *   STAND_IN_CUDNN=N  its version; the header's by default */
#include "tests/devices/stand_in/cudnn_nodes.h"

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    if (is_faulty("cudnnCreate"))
        return CUDNN_STATUS_NOT_INITIALIZED;
    *handle = new_object(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion(void)
{
    const char *text = getenv("STAND_IN_CUDNN");
    return text ? strtoul(text, NULL, 10) : CUDNN_VERSION;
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
    if (n->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        note("cudnnPlan");
    n->finalised = true;
    return CUDNN_STATUS_SUCCESS;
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
    } else if (attributeName == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
        *(int64_t *)arrayOfElements = n->is_exact;
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *(cudnnBackendNumericalNote_t *)arrayOfElements =
            n->is_exact ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    } else {
        RULE(attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && attributeType == CUDNN_TYPE_INT64);
        *(int64_t *)arrayOfElements = is_faulty("greedy engine") ? INT64_MAX / 2 : workspace_bytes(n);
    }
    return CUDNN_STATUS_SUCCESS;
}

/* The descriptors of the stand-in's cuDNN, which are nodes with attributes. */
#ifndef SW_TESTS_DEVICES_STAND_IN_CUDNN_NODES_H
#define SW_TESTS_DEVICES_STAND_IN_CUDNN_NODES_H

#include "tests/devices/stand_in/stand_in.h"

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

enum { AXES = 4, MOST_VALUES = 64 };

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

static inline const struct attribute *find(const node *n, cudnnBackendAttributeName_t name)
{
    RULE(n);
    for (int i = 0; i < n->n_attributes; i++)
        if (n->attributes[i].name == name)
            return &n->attributes[i];
    return NULL;
}

static inline const int64_t *values_of(const node *n, cudnnBackendAttributeName_t name)
{
    const struct attribute *found = find(n, name);
    RULE(found);
    return found->values;
}

static inline void *pointer_of(int64_t value)
{
    return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
}

#define VALUES(n, name) values_of(n, CUDNN_ATTR_##name)
#define LINKED(n, name) ((node *)(find(n, CUDNN_ATTR_##name) ? pointer_of(*VALUES(n, name)) : NULL))

static inline const node *configuration_of(const node *plan)
{
    const node *configuration = LINKED(plan, EXECUTION_PLAN_ENGINE_CONFIG);
    RULE(configuration);
    return configuration;
}

static inline const node *first_operation(const node *graph, cudnnBackendDescriptorType_t type)
{
    const struct attribute *operations = find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    for (int64_t i = 0; i < operations->count; i++)
        if (((node *)pointer_of(operations->values[i]))->type == type)
            return pointer_of(operations->values[i]);
    return NULL;
}

/* Only the backward pass reshapes, and it stores the scores. */
static inline int64_t workspace_bytes(const node *plan)
{
    const node *graph = configuration_of(plan)->graph;
    const node *product = first_operation(graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    const int64_t *sizes = VALUES(LINKED(product, OPERATION_MATMUL_CDESC), TENSOR_DIMENSIONS);
    return first_operation(graph, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
               ? 256 + 2 * sizes[0] * sizes[1] * sizes[2] * sizes[3]
               : 256;
}

#endif

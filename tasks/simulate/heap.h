/* A binary heap of tasks, which gives the one with the smallest key first. */
#ifndef SW_TASKS_SIMULATE_HEAP_H
#define SW_TASKS_SIMULATE_HEAP_H

#include "base/list.h"

#include <stdint.h>

typedef struct sw_heap_entry {
    double key;
    int32_t player, task;
} sw_heap_entry;

typedef SW_LIST(sw_heap_entry) sw_heap;

/* Returns false if memory ran out. */
static inline bool sw_heap_push(sw_heap *heap, sw_heap_entry added)
{
    if (!SW_PUSH(*heap, added))
        return false;
    size_t hole = heap->n - 1;
    for (; hole > 0 && heap->at[(hole - 1) / 2].key > added.key; hole = (hole - 1) / 2)
        heap->at[hole] = heap->at[(hole - 1) / 2];
    heap->at[hole] = added;
    return true;
}

static inline sw_heap_entry sw_heap_pop(sw_heap *heap)
{
    sw_heap_entry top = heap->at[0], last = heap->at[--heap->n];
    size_t hole = 0;
    for (size_t child = 1; child < heap->n; hole = child, child = 2 * child + 1) {
        child += child + 1 < heap->n && heap->at[child + 1].key < heap->at[child].key;
        if (heap->at[child].key >= last.key)
            break;
        heap->at[hole] = heap->at[child];
    }
    heap->at[hole] = last;
    return top;
}

#endif

#include "sched/slots.h"

#include <stdlib.h>
#include <sys/mman.h>

static const size_t HUGE_PAGE_BYTES = 2 * SW_MIB, PAGE_BYTES = 4 * SW_KIB;

/* ---- What a use must wait for ---- */

static void raise_to(sw_mark *mark, sw_mark least)
{
    *mark = *mark < least ? least : *mark;
}

void sw_slot_add_needs(const sw_slot *slot, bool on_accelerator, sw_mode mode, sw_marks *marks)
{
    bool writes = mode & SW_WRITES;
    if (on_accelerator)
        raise_to(&marks->in[SW_WORK_QUEUE], writes ? slot->used : slot->written);
    if (on_accelerator || writes)
        raise_to(&marks->in[SW_UPLOAD_QUEUE], slot->uploaded);
    if (!on_accelerator || writes)
        raise_to(&marks->in[SW_DOWNLOAD_QUEUE], slot->downloaded);
}

sw_status sw_slot_await(const sw_slot *slot, bool on_accelerator, sw_mode mode)
{
    sw_marks needs = {0};
    sw_slot_add_needs(slot, on_accelerator, mode, &needs);
    return sw_queues_await(slot->queues, needs);
}

/* ---- To StarPU a slot is a variable, which we tell it how to copy ---- */

typedef struct replica {
    struct starpu_variable_interface variable;
    sw_slot *slot;
} replica;

static int copy_on_host(void *from, unsigned from_node, void *to, unsigned to_node)
{
    const replica *source = from, *target = to;
    return starpu_interface_copy(source->variable.dev_handle, source->variable.offset, from_node,
                                 target->variable.dev_handle, target->variable.offset, to_node,
                                 (size_t)source->slot->used_bytes, NULL);
}

static sw_mark enqueue_copy(const sw_slot *slot, sw_queue queue)
{
    bool is_upload = queue == SW_UPLOAD_QUEUE;
    sw_address here = {NULL, slot->host}, there = {slot->segment, slot->address};
    sw_marks needs = {0};
    sw_slot_add_needs(slot, !is_upload, SW_READS, &needs);
    sw_slot_add_needs(slot, is_upload, SW_WRITES, &needs);
    sw_queues_follow(slot->queues, queue, needs);
    sw_queues_copy(slot->queues, queue, is_upload ? there : here, is_upload ? here : there, slot->used_bytes);
    return sw_queues_mark(slot->queues, queue, NULL);
}

/* To StarPU these two are synchronous, so it records no event, over which it could abort. */
static int upload(void *from, unsigned from_node, void *to, unsigned to_node)
{
    (void)from_node, (void)to, (void)to_node;
    sw_slot *slot = ((replica *)from)->slot;
    if (slot->address != slot->host) /* or else the accelerator's tasks read it at launch */
        slot->uploaded = enqueue_copy(slot, SW_UPLOAD_QUEUE);
    return 0;
}

static int download(void *from, unsigned from_node, void *to, unsigned to_node)
{
    (void)from_node, (void)to, (void)to_node;
    sw_slot *slot = ((replica *)from)->slot;
    if (slot->address != slot->host)
        slot->downloaded = enqueue_copy(slot, SW_DOWNLOAD_QUEUE);
    return 0;
}

static void register_slot(sw_slot *slot, const sw_attachment *attachment)
{
    static const struct starpu_data_copy_methods methods = {.ram_to_ram = copy_on_host,
                                                            .ram_to_cuda = upload,
                                                            .cuda_to_ram = download,
                                                            .ram_to_opencl = upload,
                                                            .opencl_to_ram = download};
    static struct starpu_data_interface_ops operations;
    if (!operations.copy_methods) {
        operations = starpu_interface_variable_ops;
        operations.copy_methods = &methods;
        operations.interface_size = sizeof(replica);
    }
    uintptr_t host = (uintptr_t)slot->host;
    replica home = {{STARPU_VARIABLE_INTERFACE_ID, host, host, .elemsize = (size_t)slot->bytes}, slot};
    unsigned home_node = slot->host ? STARPU_MAIN_RAM : attachment->node;
    const sw_segment *segment = slot->segment;
    if (!slot->host) {
        home.variable.ptr = (uintptr_t)slot->address;
        home.variable.dev_handle = (uintptr_t)segment->handle;
        home.variable.offset = (size_t)(slot->address - segment->address);
    }
    starpu_data_register(&slot->handle, (int)home_node, &home, &operations);
    ((replica *)starpu_data_get_interface_on_node(slot->handle, home_node))->slot = slot;
    if (!segment || !slot->host)
        return;
    starpu_variable_ptr_register(slot->handle, attachment->node, (uintptr_t)slot->address,
                                 (uintptr_t)segment->handle, (size_t)(slot->address - segment->address));
    ((replica *)starpu_data_get_interface_on_node(slot->handle, attachment->node))->slot = slot;
}

/* ---- Their places ---- */

/* Gives the slots with these memory nodes the next places in the mapping, and returns where those end. */
static char *line_up(sw_slots *slots, const sw_memory_nodes *nodes, size_t n, sw_memory_nodes which,
                     char *next)
{
    for (size_t i = 0; i < n; i++)
        if ((nodes[i] & SW_ON_BOTH_NODES) == which) {
            slots->at[i].host = slots->at[i].address = next;
            next += slots->at[i].bytes;
        }
    return next;
}

/* The mapping is on huge pages where the kernel has them, and touched, so that no step takes a page fault.
 * What crosses to the accelerator is also pinned. */
static sw_status place_on_host(sw_slots *slots, const sw_memory_nodes *nodes, size_t n,
                               const sw_driver *driver)
{
    size_t total = (size_t)slots->staging_bytes;
    for (size_t i = 0; i < n; i++)
        total += nodes[i] & SW_ON_HOST ? (size_t)slots->at[i].bytes : 0;
    slots->mapping_bytes = total + HUGE_PAGE_BYTES + PAGE_BYTES;
    void *mapping =
        mmap(NULL, slots->mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return sw_fail(SW_ERR_MEMORY, "cannot allocate %zu MiB of tensor memory; lower SHARDWEAVE_MEMORY",
                       total / SW_MIB);
    slots->mapping = mapping;
    char *start =
        (char *)mapping + (HUGE_PAGE_BYTES - (uintptr_t)mapping % HUGE_PAGE_BYTES) % HUGE_PAGE_BYTES;
    slots->staging = start;
    int64_t crossing_bytes =
        sw_round_up(line_up(slots, nodes, n, SW_ON_BOTH_NODES, start + slots->staging_bytes) - start,
                    (int64_t)PAGE_BYTES);
    char *end = line_up(slots, nodes, n, SW_ON_HOST, start + crossing_bytes);
    madvise(start, (size_t)(end - start), MADV_HUGEPAGE);
    for (volatile char *page = start; page < end; page += PAGE_BYTES)
        *page = 0;
    if (!driver || !driver->pin || crossing_bytes == 0)
        return SW_OK;
    SW_TRY(driver->pin(start, crossing_bytes));
    slots->pinned_by = driver;
    slots->pinned = start;
    return SW_OK;
}

static sw_status place_on_accelerator(sw_slots *slots, const sw_memory_nodes *nodes, size_t n,
                                      sw_worker *stream)
{
    int64_t *bytes = calloc(n + 1, sizeof *bytes);
    void **addresses = calloc(n + 1, sizeof *addresses);
    for (size_t i = 0; bytes && i < n; i++)
        bytes[i] = nodes[i] & SW_ON_ACCELERATOR ? slots->at[i].bytes : 0;
    sw_status status = bytes && addresses ? sw_stream_allocate(stream, bytes, n, addresses)
                                          : sw_fail_memory("the list of slots");
    for (size_t i = 0; status == SW_OK && addresses && i < n; i++)
        if (addresses[i]) {
            slots->at[i].address = addresses[i];
            slots->at[i].segment = sw_stream_segment((sw_stream *)stream, addresses[i]);
        }
    free(bytes);
    free(addresses);
    return status;
}

sw_status sw_slots_create(sw_slots *slots, const int64_t *bytes, const sw_memory_nodes *nodes, size_t n,
                          int64_t staging_bytes, const sw_attachment *attachment, sw_worker *stream)
{
    *slots = (sw_slots){.at = calloc(n + 1, sizeof *slots->at), .staging_bytes = staging_bytes};
    if (!slots->at)
        return sw_fail_memory("the list of slots");
    for (size_t i = 0; i < n; i++) {
        slots->at[i].bytes = slots->at[i].used_bytes = bytes[i];
        atomic_init(&slots->at[i].writer, -1);
        slots->at[i].queues = attachment->queues;
    }
    SW_TRY(place_on_host(slots, nodes, n, attachment->driver));
    if (stream)
        SW_TRY(place_on_accelerator(slots, nodes, n, stream));
    for (sw_slot *slot = slots->at; slots->n < n; slot++) {
        register_slot(slot, attachment);
        if (nodes[slots->n++] & SW_READ_AT_LAUNCH)
            slot->address = slot->host;
    }
    return SW_OK;
}

void sw_slots_destroy(sw_slots *slots, bool keep_mapping)
{
    for (size_t i = 0; i < slots->n; i++) {
        starpu_data_unregister_no_coherency(slots->at[i].handle);
        sw_slot_await(&slots->at[i], true, SW_WRITES);
    }
    if (slots->pinned)
        slots->pinned_by->unpin(slots->pinned);
    if (slots->mapping && !keep_mapping)
        munmap(slots->mapping, slots->mapping_bytes);
    free(slots->at);
    *slots = (sw_slots){0};
}

/* ---- Lending ---- */

void *sw_slot_acquire(sw_slot *slot, sw_mode mode)
{
    starpu_data_acquire(slot->handle, sw_starpu_mode(mode));
    sw_slot_await(slot, false, mode);
    return slot->host;
}

void sw_slot_release(sw_slot *slot)
{
    starpu_data_release(slot->handle);
}

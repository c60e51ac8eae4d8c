/* What CUDA and OpenCL each supply: memory, a queue, launches and matrix products. Everything else on an
 * accelerator is written once, above this.
 *
 * A process uses one accelerator at a time. The queues and their events are the driver's own and not
 * StarPU's, which would abort the process when the device fails. */
#ifndef SW_CODELETS_ACCELERATOR_DRIVER_H
#define SW_CODELETS_ACCELERATOR_DRIVER_H

#include "codelets/accelerator/attention_form.h"
#include "codelets/accelerator/fabric.h"
#include "codelets/accelerator/kernels/arguments.h"
#include "codelets/device.h"

struct starpu_codelet;
struct starpu_conf;

enum { SW_MOST_ACCELERATORS = 16 };

/* Of a workspace: for partial sums and converted operands, and for NVIDIA's libraries. */
enum {
    SW_OPENCL_STAGING_BYTES = 4 << 20,
    SW_CUDA_STAGING_BYTES = 64 << 20,
    SW_CUDA_LIBRARY_BYTES = 32 << 20
};

typedef struct sw_accelerator {
    char name[96];
    char bus_id[16]; /* such as 0000:3b:00.0; empty if the driver does not say */
    int64_t memory_bytes;
    bool is_host; /* it is the host's own cores and memory, as with PoCL */
} sw_accelerator;

/* One allocation. */
typedef struct sw_segment {
    void *handle; /* the driver's */
    char *address;
    int64_t bytes;
} sw_segment;

/* One end of a copy: an address in a segment or, without one, on the host. */
typedef struct sw_address {
    const sw_segment *segment;
    char *address;
} sw_address;

/* The groups of a launch. Wide ones have as many work items as kernels/dialect.h gives WIDE_LANES. */
typedef struct sw_groups {
    int64_t n;
    bool are_wide;
} sw_groups;

/* Each queue runs its work in order, and beside that of the others. */
typedef enum sw_queue {
    SW_WORK_QUEUE,     /* launches, products and the batch's upload */
    SW_UPLOAD_QUEUE,   /* whole slots, to the accelerator */
    SW_DOWNLOAD_QUEUE, /* and from it */
    SW_SIDE_QUEUE, /* parts of slots that are pinned, such as messages; it never waits for another queue */
    SW_N_QUEUES
} sw_queue;

/* An accelerator's worker. */
typedef struct sw_stream {
    sw_worker base;
    const struct sw_driver *driver;
    sw_segment segments[SW_SEGMENTS];
    bool is_plain;   /* it uses our own kernels where a library has faster ones */
    char *workspace; /* driver->staging_bytes, of which nothing outlives a call; then the driver's own */

    struct {
        char *memory;
        sw_attention_room room;
        sw_attention_mode mode;
    } attention; /* see attention.h */

    struct sw_loaded_kernel {
        const char *name;
        void *handle;
    } kernels[96];
    sw_foreach_arguments updates[4]; /* that wait for others with the same factors */
    sw_error failure;                /* the first; nothing is launched after it */
} sw_stream;

typedef struct sw_driver {
    /* Before StarPU starts. It fails, saying why, unless there is one at least. A driver that is not built in
     * has nothing else. */
    sw_status (*list)(sw_accelerator all[SW_MOST_ACCELERATORS], int *n);

    int starpu_worker_type;
    void (*ask_starpu)(struct starpu_conf *conf, int index);
    void (*declare)(struct starpu_codelet *codelet, void (*function)(void **buffers, void *argument));

    /* Once StarPU has a worker on it. The rest needs an open accelerator. */
    sw_status (*open)(int index);
    void (*close)(void);
    void *(*queue)(void);      /* the work queue */
    sw_status (*finish)(void); /* waits for it, which nothing in a step does */

    /* Puts an event behind all that is in a queue. `*event` is NULL, or an earlier one of that queue, which
     * it replaces. None of these calls waits. */
    sw_status (*record)(sw_queue queue, void **event);
    sw_status (*query)(void *event, bool *has_passed);    /* fails with the cause if the device has */
    sw_status (*follow)(sw_queue queue, void *event);     /* what is enqueued later waits for the event */
    double (*seconds_between)(void *first, void *second); /* two passed in the work queue; else INFINITY */
    void (*drop_event)(void *event);

    int64_t (*largest_segment_bytes)(void);
    sw_status (*allocate)(int number, int64_t bytes, sw_segment *segment);
    void (*release)(const sw_segment *segment);

    /* Makes host memory fit for copies that overlap with work. NULL where there is no such thing. */
    sw_status (*pin)(void *data, int64_t bytes);
    void (*unpin)(void *data);

    /* Any thread may copy. The call waits only if the host's end is not pinned. */
    sw_status (*copy)(sw_queue queue, sw_address to, sw_address from, int64_t bytes);

    sw_status (*load_kernel)(const char *name, void **handle);
    void (*drop_kernel)(void *handle);
    sw_status (*launch)(sw_stream *stream, void *kernel, sw_groups groups, const void *arguments,
                        size_t bytes);
    sw_status (*upload)(sw_stream *stream, void *to, const void *from, int64_t bytes);

    /* Its products have no side longer than `longest_side`. Their a and b are fp32, or both bf16 where the
     * device prefers that, and c is fp32 or of their type. They have a bias or an `onto` only where
     * `has_epilogue`, which may be NULL, has said so. */
    sw_status (*multiply)(sw_stream *stream, const sw_product *product);
    bool (*has_epilogue)(const sw_product *product);
    int64_t longest_side, staging_bytes;

    /* NULL, or cuDNN's attention. A form is compiled once, by either of these. */
    sw_status (*prepare_attention)(const sw_attention_form *form);
    sw_status (*attend)(sw_stream *stream, const sw_attention_launch *launch);

    const sw_fabric *fabric; /* or NULL */
} sw_driver;

extern const sw_driver sw_cuda_driver, sw_opencl_driver;

/* The driver's open and close. */
sw_status sw_accelerator_open(const sw_device *device, int index);
void sw_accelerator_close(const sw_device *device);

/* Measures an open accelerator. One that is not open, as when a cluster is planned, gets its nominal speed.
 */
sw_status sw_accelerator_measure(const sw_device *device, sw_dtype dtype, sw_speed *speed);

/* These serve as the worker_create, worker_destroy and zero of every accelerator's sw_device. */
sw_status sw_stream_create(int64_t isa, int64_t scratch_bytes, sw_worker **worker);
void sw_stream_destroy(sw_worker *worker);
void sw_stream_zero(sw_worker *worker, void *data, int64_t bytes);

/* Allocates arrays of these sizes, as zeros, for as long as the worker lasts. One of no bytes gets NULL. */
enum { SW_DEVICE_ALIGNMENT = 256 };
sw_status sw_stream_allocate(sw_worker *worker, const int64_t *bytes, size_t n, void **addresses);

const sw_segment *sw_stream_segment(const sw_stream *stream, const void *address);

/* Launches what has been held back, and returns the stream's failure. */
sw_status sw_stream_flush(sw_worker *worker);

#endif

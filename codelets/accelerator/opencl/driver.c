/* OpenCL 1.2, with CLBlast for the products. */
#define CL_TARGET_OPENCL_VERSION 120

#include "codelets/accelerator/driver.h"

#include "base/environment.h"
#include "codelets/accelerator/embed.h"
#include "codelets/accelerator/library.h"

#include <starpu.h>

#include <clblast_c.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

SW_EMBED(sw_kernels_text, "codelets/accelerator/kernels.txt");

#define FUNCTIONS(X) X(CLBlastSgemmWithTempBuffer) X(CLBlastSGemmTempBufferSize)
SW_LIBRARY(sw_clblast_library, "libclblast.so.1", blast, FUNCTIONS);

/* Above some size CLBlast packs its operands, padded, into memory that the caller may supply. */
enum { LONGEST_SIDE = 1024, PACKING_BYTES = 3 * LONGEST_SIDE * LONGEST_SIDE * sizeof(float) };

static struct {
    cl_device_id device;
    cl_context context;
    cl_command_queue queues[SW_N_QUEUES];
    cl_program program;
    cl_mem packing;
} cl;

static sw_status check(cl_int code, const char *call)
{
    if (code == CL_SUCCESS)
        return SW_OK;
    bool memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
    return sw_fail(memory ? SW_ERR_MEMORY : SW_ERR_RUNTIME, "%s failed with %d: %s", call, code,
                   starpu_opencl_error_string(code));
}

#define CALL(function, ...) check(function(__VA_ARGS__), #function)

/* Of a cl_ulong or a bit field; 0 if the device does not say. */
static cl_ulong fact_of(cl_device_id device, cl_device_info fact)
{
    cl_ulong value = 0;
    clGetDeviceInfo(device, fact, sizeof value, &value, NULL);
    return value;
}

/* ---- Finding devices ---- */

static sw_accelerator describe(cl_device_id device)
{
    enum { PCI_BUS_INFO = 0x410F }; /* of cl_khr_pci_bus_info */
    sw_accelerator found = {.memory_bytes = (int64_t)fact_of(device, CL_DEVICE_GLOBAL_MEM_SIZE),
                            .is_host = fact_of(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU};
    char name[1024] = "";
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    snprintf(found.name, sizeof found.name, "%.95s", name);
    cl_uint pci[4];
    if (clGetDeviceInfo(device, PCI_BUS_INFO, sizeof pci, pci, NULL) == CL_SUCCESS)
        snprintf(found.bus_id, sizeof found.bus_id, "%04x:%02x:%02x.%x", pci[0] & 0xffff, pci[1] & 0xff,
                 pci[2] & 0xff, pci[3] & 0xf);
    return found;
}

static int list_of_type(cl_device_type type, sw_accelerator *all)
{
    cl_platform_id platforms[16];
    cl_uint n_platforms = 0, n = 0;
    if (clGetPlatformIDs(SW_COUNT(platforms), platforms, &n_platforms) != CL_SUCCESS)
        return 0;
    for (cl_uint p = 0; p < n_platforms && p < SW_COUNT(platforms); p++) {
        cl_device_id devices[STARPU_MAXOPENCLDEVS];
        cl_uint count = 0;
        if (clGetDeviceIDs(platforms[p], type, SW_COUNT(devices), devices, &count) != CL_SUCCESS)
            continue;
        for (cl_uint d = 0; d < count && n < sw_min(SW_MOST_ACCELERATORS, STARPU_MAXOPENCLDEVS); d++)
            all[n++] = describe(devices[d]);
    }
    return (int)n;
}

/* In StarPU's order. Processors count only where there is nothing else, or StarPU's variable asks for them.
 */
static sw_status list(sw_accelerator all[SW_MOST_ACCELERATORS], int *n)
{
    const char *only_cpus = sw_environment_value("STARPU_OPENCL_ONLY_ON_CPUS");
    *n = only_cpus && strcmp(only_cpus, "1") == 0
             ? 0
             : list_of_type(CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR, all);
    if (*n == 0)
        *n = list_of_type(CL_DEVICE_TYPE_CPU, all);
    return *n > 0
               ? SW_OK
               : sw_fail(SW_ERR_UNSUPPORTED, "no OpenCL driver here has a device; install the accelerator's, "
                                             "or PoCL (Debian: pocl-opencl-icd) to run on the processor");
}

static void ask_starpu(struct starpu_conf *conf, int index)
{
    conf->nopencl = 1;
    conf->use_explicit_workers_opencl_gpuid = 1;
    for (size_t i = 0; i < SW_COUNT(conf->workers_opencl_gpuid); i++)
        conf->workers_opencl_gpuid[i] = (unsigned)index;
}

/* To StarPU the task is synchronous, so it ends when the function returns. */
static void declare(struct starpu_codelet *codelet, void (*function)(void **buffers, void *argument))
{
    codelet->where = STARPU_OPENCL;
    codelet->opencl_funcs[0] = function;
}

/* ---- Opening ---- */

static sw_status build_kernels(void)
{
    const char *text = sw_kernels_text;
    bool can_round = fact_of(cl.device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    cl_int code;
    cl.program = clCreateProgramWithSource(cl.context, 1, &text, NULL, &code);
    SW_TRY(check(code, "clCreateProgramWithSource"));
    code = clBuildProgram(cl.program, 1, &cl.device,
                          can_round ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                                    : "-cl-std=CL1.2 -w",
                          NULL, NULL);
    if (code != CL_BUILD_PROGRAM_FAILURE)
        return check(code, "clBuildProgram");
    size_t bytes = 0;
    clGetProgramBuildInfo(cl.program, cl.device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        clGetProgramBuildInfo(cl.program, cl.device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    sw_fail(SW_ERR_RUNTIME, "the device's compiler refused the kernels: %.700s", log ? log : "");
    free(log);
    return SW_ERR_RUNTIME;
}

static sw_status open_device(int index)
{
    starpu_opencl_get_device(index, &cl.device);
    starpu_opencl_get_context(index, &cl.context);
    if (!fact_of(cl.device, CL_DEVICE_DOUBLE_FP_CONFIG))
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "it has no cl_khr_fp64, which the loss and the norm are summed in");
    SW_TRY(sw_library_load(&sw_clblast_library));
    SW_TRY(build_kernels());
    cl_int code;
    for (sw_queue queue = 0; queue < SW_N_QUEUES; queue++) {
        cl.queues[queue] = clCreateCommandQueue(
            cl.context, cl.device, queue == SW_WORK_QUEUE ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
        SW_TRY(check(code, "clCreateCommandQueue"));
    }
    cl.packing = clCreateBuffer(cl.context, CL_MEM_READ_WRITE, PACKING_BYTES, NULL, &code);
    return check(code, "clCreateBuffer");
}

static void close_device(void)
{
    if (cl.packing)
        clReleaseMemObject(cl.packing);
    for (sw_queue queue = 0; queue < SW_N_QUEUES && cl.queues[queue]; queue++)
        clReleaseCommandQueue(cl.queues[queue]);
    if (cl.program)
        clReleaseProgram(cl.program);
    memset(&cl, 0, sizeof cl);
}

/* ---- Queues and events ---- */

static void *work_queue(void)
{
    return cl.queues[SW_WORK_QUEUE];
}

static sw_status finish(void)
{
    return CALL(clFinish, cl.queues[SW_WORK_QUEUE]);
}

static void drop_event(void *event)
{
    clReleaseEvent(event);
}

/* Without the flush, the work might not start until somebody waits for it. */
static sw_status record(sw_queue queue, void **event)
{
    cl_event made = NULL;
    SW_TRY(CALL(clEnqueueMarkerWithWaitList, cl.queues[queue], 0, NULL, &made));
    if (*event)
        drop_event(*event);
    *event = made;
    return CALL(clFlush, cl.queues[queue]);
}

static sw_status query(void *event, bool *has_passed)
{
    cl_int state = CL_QUEUED;
    SW_TRY(CALL(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    *has_passed = state == CL_COMPLETE;
    return state < 0 ? check(state, "a command") : SW_OK;
}

static sw_status follow(sw_queue queue, void *event)
{
    cl_event awaited = event;
    return CALL(clEnqueueBarrierWithWaitList, cl.queues[queue], 1, &awaited, NULL);
}

static bool find_end(cl_event event, cl_ulong *end_ns)
{
    return clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof *end_ns, end_ns, NULL) ==
               CL_SUCCESS &&
           *end_ns > 0;
}

static double seconds_between(void *first, void *second)
{
    cl_ulong first_ns = 0, second_ns = 0;
    return find_end(first, &first_ns) && find_end(second, &second_ns) && second_ns >= first_ns
               ? (double)(second_ns - first_ns) * 1e-9
               : INFINITY;
}

/* ---- Memory ---- */

static int64_t largest_segment_bytes(void)
{
    return (int64_t)fact_of(cl.device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
}

static sw_status allocate(int number, int64_t bytes, sw_segment *segment)
{
    cl_int code;
    cl_mem memory = clCreateBuffer(cl.context, CL_MEM_READ_WRITE, (size_t)bytes, NULL, &code);
    SW_TRY(check(code, "clCreateBuffer"));
    uintptr_t address = (uintptr_t)(number + 1) << SW_SEGMENT_BITS;
    *segment = (sw_segment){memory, (char *)address, bytes}; /* NOLINT(performance-no-int-to-ptr) */
    return SW_OK;
}

static void release(const sw_segment *segment)
{
    clReleaseMemObject(segment->handle);
}

static cl_mem memory_of(const sw_stream *stream, const void *address)
{
    return sw_stream_segment(stream, address)->handle;
}

static size_t offset_of(const void *address)
{
    return (uintptr_t)address & (((uintptr_t)1 << SW_SEGMENT_BITS) - 1);
}

static sw_status upload(sw_stream *stream, void *to, const void *from, int64_t bytes)
{
    return CALL(clEnqueueWriteBuffer, cl.queues[SW_WORK_QUEUE], memory_of(stream, to), CL_FALSE,
                offset_of(to), (size_t)bytes, from, 0, NULL, NULL);
}

static sw_status copy(sw_queue queue, sw_address to, sw_address from, int64_t bytes)
{
    size_t size = (size_t)bytes;
    if (!to.segment)
        return CALL(clEnqueueReadBuffer, cl.queues[queue], from.segment->handle, CL_FALSE,
                    offset_of(from.address), size, to.address, 0, NULL, NULL);
    if (!from.segment)
        return CALL(clEnqueueWriteBuffer, cl.queues[queue], to.segment->handle, CL_FALSE,
                    offset_of(to.address), size, from.address, 0, NULL, NULL);
    return CALL(clEnqueueCopyBuffer, cl.queues[queue], from.segment->handle, to.segment->handle,
                offset_of(from.address), offset_of(to.address), size, 0, NULL, NULL);
}

/* ---- Work ---- */

static sw_status load_kernel(const char *name, void **handle)
{
    cl_int code;
    *handle = clCreateKernel(cl.program, name, &code);
    return check(code, "clCreateKernel");
}

static void drop_kernel(void *handle)
{
    clReleaseKernel(handle);
}

static sw_status launch(sw_stream *stream, void *kernel, sw_groups groups, const void *arguments,
                        size_t bytes)
{
    for (cl_uint i = 0; i < SW_SEGMENTS; i++)
        SW_TRY(CALL(clSetKernelArg, kernel, i, sizeof(cl_mem), &stream->segments[i].handle));
    SW_TRY(CALL(clSetKernelArg, kernel, SW_SEGMENTS, bytes, arguments));
    size_t group = SW_GROUP, all = (size_t)groups.n * group;
    return CALL(clEnqueueNDRangeKernel, cl.queues[SW_WORK_QUEUE], kernel, 1, NULL, &all, &group, 0, NULL,
                NULL);
}

static CLBlastTranspose turn_of(sw_matrix matrix)
{
    return matrix.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

static sw_status multiply(sw_stream *stream, const sw_product *p)
{
    size_t m = (size_t)p->m, n = (size_t)p->n, k = (size_t)p->k, needed = 0;
    size_t a = offset_of(p->a.array.data) / sizeof(float), b = offset_of(p->b.array.data) / sizeof(float),
           c = offset_of(p->c.array.data) / sizeof(float);
    CLBlastStatusCode code = blast.CLBlastSGemmTempBufferSize(
        CLBlastLayoutRowMajor, turn_of(p->a), turn_of(p->b), m, n, k, a, (size_t)p->a.stride, b,
        (size_t)p->b.stride, c, (size_t)p->c.stride, &cl.queues[SW_WORK_QUEUE], &needed);
    if (code == CLBlastSuccess)
        code = blast.CLBlastSgemmWithTempBuffer(CLBlastLayoutRowMajor, turn_of(p->a), turn_of(p->b), m, n, k,
                                                1, memory_of(stream, p->a.array.data), a, (size_t)p->a.stride,
                                                memory_of(stream, p->b.array.data), b, (size_t)p->b.stride,
                                                p->accumulate ? 1 : 0, memory_of(stream, p->c.array.data), c,
                                                (size_t)p->c.stride, &cl.queues[SW_WORK_QUEUE], NULL,
                                                needed <= PACKING_BYTES ? cl.packing : NULL);
    return code == CLBlastSuccess
               ? SW_OK
               : sw_fail(SW_ERR_RUNTIME, "CLBlast failed with %d on a product of %zu x %zu x %zu", code, m, n,
                         k);
}

const sw_driver sw_opencl_driver = {
    .list = list,
    .starpu_worker_type = STARPU_OPENCL_WORKER,
    .ask_starpu = ask_starpu,
    .declare = declare,
    .open = open_device,
    .close = close_device,
    .queue = work_queue,
    .finish = finish,
    .record = record,
    .query = query,
    .follow = follow,
    .seconds_between = seconds_between,
    .drop_event = drop_event,
    .largest_segment_bytes = largest_segment_bytes,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .load_kernel = load_kernel,
    .drop_kernel = drop_kernel,
    .launch = launch,
    .upload = upload,
    .multiply = multiply,
    .longest_side = LONGEST_SIDE,
    .staging_bytes = SW_OPENCL_STAGING_BYTES,
};

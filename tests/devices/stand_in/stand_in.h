/* A stand-in for NVIDIA's libraries, on the CPU, for testing the host's side of the CUDA driver. It shows
 * that calls are in order and say what we mean, by our reading of the manuals. It shows nothing about a GPU.
 *
 * It is strict where a GPU would be quiet: the host cannot follow its addresses, streams really lag, and a
 * call that breaks a rule ends the process.
 *
 *   STAND_IN_GPUS=N        how many there are; 4 by default
 *   STAND_IN_FAULT=NAME:N  the Nth time that the job's last rank gets to NAME, it fails. The name of
 *                          a kernel makes that kernel fault as it runs
 *   STAND_IN_LAG=1         streams pause at random, each by itself
 *   STAND_IN_LOG=FILE      gets a line for each notable call */
#ifndef SW_TESTS_DEVICES_STAND_IN_H
#define SW_TESTS_DEVICES_STAND_IN_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

void broken(const char *rule) __attribute__((noreturn));
#define RULE(condition) ((condition) ? (void)0 : broken(#condition))

bool is_faulty(const char *name);
void note(const char *what);

/* Counts what must be given back before the process ends. */
void *new_object(size_t bytes);
void drop_object(void *object);

int current_gpu(void);

/* Where so many bytes of this thread's device really are. */
void *on_host(const void *address, size_t bytes);

/* A device's address is the host's with this bit, which makes it one that no processor accepts. */
#define DEVICE_BIT ((uintptr_t)1 << 62)

/* Has the stream's thread call `work`, later, with a copy of `argument`. */
void enqueue(cudaStream_t stream, void (*work)(void *argument), const void *argument, size_t bytes);

/* A fault is sticky, as on a GPU: from then on, the calls that need the device return this error. */
void raise_fault(void);
cudaError_t sticky_error(void);

/* While NCCL has yet to put its work on a stream, nothing else may be put there. */
void reserve(cudaStream_t stream, bool reserved);

float load_element(const void *data, bool bf16, int64_t index);
void store_element(void *data, bool bf16, int64_t index, float value);

#endif

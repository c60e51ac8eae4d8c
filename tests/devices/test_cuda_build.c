/* What can be checked against NVIDIA's real files without a GPU. */
#include "codelets/accelerator/cuda/cuda.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>

/* They are there as far as configure found their headers. */
#pragma weak sw_cudnn_library
#pragma weak sw_nccl_library

TEST(the_libraries_have_every_function_that_we_call)
{
    sw_library stub = sw_cuda_library;
    stub.file = CUDA_LIBDIR "/stubs/libcuda.so";
    const sw_library *libraries[] = {&stub, &sw_cublas_library, &sw_cudnn_library, &sw_nccl_library};
    for (size_t i = 0; i < SW_COUNT(libraries); i++)
        if (libraries[i])
            REQUIRE_OK(sw_library_load(libraries[i]));
    stub.names = (const char *const[]){"cuNoSuchCall", NULL};
    CHECK_FAILS(sw_library_load(&stub), SW_ERR_UNSUPPORTED, "it has no cuNoSuchCall");
}

TEST(the_kernels_have_code_for_each_architecture)
{
    enum { FILE_HEADER_BYTES = 16, MACHINE_CODE = 2 };
    struct {
        uint16_t kind, version;
        uint32_t header_bytes;
        uint64_t bytes;
        uint32_t others[3], architecture;
    } entry;
    char found[128] = "";
    FILE *file = fopen(KERNELS_BINARY, "re");
    CU_ASSERT_FATAL(file != NULL);
    for (long at = FILE_HEADER_BYTES;
         fseek(file, at, SEEK_SET) == 0 && fread(&entry, sizeof entry, 1, file) == 1;
         at += (long)(entry.header_bytes + entry.bytes))
        if (entry.kind == MACHINE_CODE)
            snprintf(found + strlen(found), sizeof found - strlen(found), "%s%u", *found ? " " : "",
                     entry.architecture);
    fclose(file);
    CHECK(strcmp(found, CUDA_ARCHS) == 0, "there is code for '%s', not '%s'", found, CUDA_ARCHS);
}

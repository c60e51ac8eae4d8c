# These take their device from the environment. tests/command/test_device.py runs them.
check_PROGRAMS += tests/devices/fault tests/devices/kernels tests/devices/steps
tests_devices_fault_SOURCES = tests/devices/test_fault.c
tests_devices_fault_LDADD = tests/unit/libfixture.la
tests_devices_kernels_SOURCES = \
	tests/devices/bench.c tests/devices/bench.h \
	tests/devices/test_attention.c \
	tests/devices/test_products.c \
	tests/devices/test_sums.c \
	tests/kernels/buffers.c
tests_devices_kernels_LDADD = $(tests_kernels_kernels_LDADD)
tests_devices_steps_SOURCES = tests/devices/test_host_memory.c tests/devices/test_queue.c tests/devices/test_steps.c
tests_devices_steps_LDADD = tests/unit/libfixture.la

EXTRA_DIST += tests/devices/stand_in/dialect.h

if HAVE_CUDA
check_PROGRAMS += tests/devices/cuda_build
TESTS += tests/devices/cuda_build tests/command/test_cuda_kernels.py
tests_devices_cuda_build_SOURCES = tests/devices/test_cuda_build.c
tests_devices_cuda_build_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_TEST_DEFINES)
tests_devices_cuda_build_LDADD = tests/libharness.la
CUDA_TEST_DEFINES = -DCUDA_LIBDIR='"$(CUDA_LIBDIR)"' -DCUDA_ARCHS='"$(CUDA_ARCHS)"' \
	-DKERNELS_BINARY='"$(abs_builddir)/codelets/accelerator/kernels.fatbin"'

if HAVE_CUDNN
check_PROGRAMS += tests/devices/cudnn_engines
TESTS += tests/devices/cudnn_engines
tests_devices_cudnn_engines_SOURCES = tests/devices/test_cuda_engines.c
tests_devices_cudnn_engines_CPPFLAGS = $(tests_devices_cuda_build_CPPFLAGS)
tests_devices_cudnn_engines_LDADD = tests/libharness.la

if HAVE_NCCL
# One library, under the names of all five. StarPU asks for symbols of the version that the runtime's name gives.
stand_in_sources = \
	tests/devices/stand_in/cublas.c \
	tests/devices/stand_in/cudnn.c \
	tests/devices/stand_in/cudnn_graphs.c \
	tests/devices/stand_in/driver.c \
	tests/devices/stand_in/nccl.c \
	tests/devices/stand_in/runtime.c \
	tests/devices/stand_in/streams.c
stand_in_headers = tests/devices/stand_in/cudnn_nodes.h tests/devices/stand_in/kernels.h tests/devices/stand_in/stand_in.h
EXTRA_DIST += $(stand_in_sources) $(stand_in_headers)
stand_in = tests/devices/stand_in/libcuda.so.1
check_DATA = $(stand_in)
CLEANFILES += tests/devices/stand_in/lib*.so.* tests/devices/stand_in/kernels.o
TESTS += tests/command/test_cuda_stand_in.py

tests/devices/stand_in/libcuda.so.1: $(stand_in_sources) $(stand_in_headers) tests/devices/stand_in/dialect.h \
		codelets/accelerator/kernels.txt
	$(AM_V_GEN)$(MKDIR_P) $(@D)
	$(AM_V_at)$(COMPILE) -w -fPIC -fno-strict-aliasing \
		-include tests/devices/stand_in/dialect.h -x c -c -o $(@D)/kernels.o \
		codelets/accelerator/kernels.txt
	$(AM_V_at)major=$$($(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p') && \
	$(COMPILE) -fPIC -shared -Wl,-soname,libcudart.so.$$major,--default-symver -o $@ \
		$(stand_in_sources:%=$(srcdir)/%) $(@D)/kernels.o -lm && \
	for name in cudart.so.$$major cublasLt.so.$$major cudnn.so.9 nccl.so.2; do ln -sf $(@F) $(@D)/lib$$name; done
endif
endif
endif

if HAVE_OPENCL
COMMAND_TESTS += tests/command/test_device.py
endif
EXTRA_DIST += tests/command/test_cuda_kernels.py tests/command/test_device_plans.py
TESTS += tests/command/test_device_plans.py
TESTS += tests/command/test_device_choice.py tests/command/test_device_collectives.py
EXTRA_DIST += tests/command/test_device_collectives.py
EXTRA_DIST += tests/command/devices.py tests/command/test_cuda_stand_in.py tests/command/test_device.py tests/command/test_device_choice.py

libcore_la_SOURCES += \
	codelets/accelerator/worker.c \
	codelets/accelerator/attention.c codelets/accelerator/attention.h \
	codelets/accelerator/attention_form.c codelets/accelerator/attention_form.h \
	codelets/accelerator/driver.h \
	codelets/accelerator/embed.h \
	codelets/accelerator/fabric.h \
	codelets/accelerator/launch.c codelets/accelerator/launch.h \
	codelets/accelerator/library.c codelets/accelerator/library.h \
	codelets/accelerator/product.c \
	codelets/accelerator/sums.c

# In the order in which they are joined. The library carries that text for OpenCL, and its binary for CUDA.
kernel_sources = \
	codelets/accelerator/kernels/arguments.h \
	codelets/accelerator/kernels/attention_arguments.h \
	codelets/accelerator/kernels/dialect.h \
	codelets/accelerator/kernels/common.h \
	codelets/accelerator/kernels/functions.h \
	codelets/accelerator/kernels/elementwise.h \
	codelets/accelerator/kernels/tables.h \
	codelets/accelerator/kernels/walks.h \
	codelets/accelerator/kernels/sums.h \
	codelets/accelerator/kernels/rows.h \
	codelets/accelerator/kernels/loss.h \
	codelets/accelerator/kernels/attention_setup.h \
	codelets/accelerator/kernels/attention.h \
	codelets/accelerator/kernels/updates.h
EXTRA_DIST += $(kernel_sources)
CLEANFILES += codelets/accelerator/kernels.txt codelets/accelerator/kernels.fatbin

codelets/accelerator/kernels.txt: $(kernel_sources)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && (cd $(srcdir) && cat $(kernel_sources)) >$@

codelets/accelerator/kernels.fatbin: codelets/accelerator/kernels.txt
	$(AM_V_GEN)$(NVCC) $(NVCC_FLAGS) --fmad=false --fatbin -x cu -o $@ codelets/accelerator/kernels.txt

if HAVE_OPENCL
libcore_la_SOURCES += codelets/accelerator/opencl/driver.c
libcore_la_LIBADD += -lOpenCL
codelets/accelerator/opencl/driver.lo: codelets/accelerator/kernels.txt
else
libcore_la_SOURCES += codelets/accelerator/opencl/absent.c
endif

if HAVE_CUDA
libcore_la_SOURCES += \
	codelets/accelerator/cuda/cuda.h \
	codelets/accelerator/cuda/driver.c \
	codelets/accelerator/cuda/products.c
libcore_la_LIBADD += $(CUDA_LIBS)
codelets/accelerator/cuda/driver.lo: codelets/accelerator/kernels.fatbin
if HAVE_CUDNN
libcore_la_SOURCES += \
	codelets/accelerator/cuda/attention.c \
	codelets/accelerator/cuda/attention_graphs.c codelets/accelerator/cuda/attention_graphs.h \
	codelets/accelerator/cuda/fusion.c codelets/accelerator/cuda/fusion.h
else
libcore_la_SOURCES += codelets/accelerator/cuda/no_cudnn.c
endif
if HAVE_NCCL
libcore_la_SOURCES += codelets/accelerator/cuda/nccl.c
else
libcore_la_SOURCES += codelets/accelerator/cuda/no_nccl.c
endif
else
libcore_la_SOURCES += codelets/accelerator/cuda/absent.c
endif

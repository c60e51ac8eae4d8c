libcore_la_SOURCES += \
	codelets/accelerator/devices.c \
	codelets/accelerator/driver.h \
	codelets/accelerator/kernels/arguments.h \
	codelets/accelerator/launch.c codelets/accelerator/launch.h \
	codelets/accelerator/product.c

libcore_la_SOURCES += codelets/accelerator/opencl/absent.c codelets/accelerator/cuda/absent.c

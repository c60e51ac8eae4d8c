libcore_la_SOURCES += \
	codelets/codelet.h \
	codelets/cpu_device.c codelets/cpu_device.h \
	codelets/cpu_speed.c \
	codelets/device.h codelets/devices.c \
	codelets/op.c codelets/op.h \
	codelets/ops/attention.c \
	codelets/ops/binary.c \
	codelets/ops/concat.c \
	codelets/ops/cross_entropy.c \
	codelets/ops/dropout.c \
	codelets/ops/embedding.c \
	codelets/ops/gather.c \
	codelets/ops/gelu.c \
	codelets/ops/linear.c \
	codelets/ops/matmul.c \
	codelets/ops/norm.c \
	codelets/ops/ops.h \
	codelets/ops/fusions.h \
	codelets/ops/reshape.c \
	codelets/ops/rope.c \
	codelets/ops/softmax.c \
	codelets/ops/unary.c \
	codelets/ops/views.c \
	codelets/ops/walk.c codelets/ops/walk.h \
	codelets/plumbing.c \
	codelets/program.c codelets/program.h \
	codelets/slice.h

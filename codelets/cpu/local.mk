libcore_la_SOURCES += \
	codelets/cpu/dropout.h \
	codelets/cpu/isa.c codelets/cpu/isa.h \
	codelets/cpu/kernels.h \
	codelets/cpu/matmul.c codelets/cpu/matmul.h \
	codelets/cpu/onednn.c codelets/cpu/onednn.h \
	codelets/cpu/plain/attention.c codelets/cpu/plain/functions.c \
	codelets/cpu/plain/kernels.c codelets/cpu/plain/plain.h \
	codelets/cpu/staging.c codelets/cpu/staging.h \
	codelets/cpu/subnormals.h \
	codelets/cpu/vector/product.h
libcore_la_LIBADD += -ldl

# Only these libraries are compiled for more than the baseline processor; isa.c decides whether they run.
if X86_64
VECTOR_KERNEL_FILES = \
	codelets/cpu/vector/attention.h \
	codelets/cpu/vector/attention_floats.h \
	codelets/cpu/vector/attention_head.h \
	codelets/cpu/vector/elementwise.h \
	codelets/cpu/vector/functions.h \
	codelets/cpu/vector/kernels.c \
	codelets/cpu/vector/rows.h \
	codelets/cpu/vector/tile.h \
	codelets/cpu/vector/vector.h
noinst_LTLIBRARIES += codelets/cpu/libavx2.la codelets/cpu/libavx512.la
libcore_la_LIBADD += codelets/cpu/libavx2.la codelets/cpu/libavx512.la

codelets_cpu_libavx2_la_SOURCES = $(VECTOR_KERNEL_FILES) codelets/cpu/vector/lanes_avx2.h \
	codelets/cpu/vector/product_avx2.c
codelets_cpu_libavx2_la_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma

codelets_cpu_libavx512_la_SOURCES = $(VECTOR_KERNEL_FILES) codelets/cpu/vector/lanes_avx512.h \
	codelets/cpu/vector/amx.h codelets/cpu/vector/attention_amx.c \
	codelets/cpu/vector/attention_pairs.c codelets/cpu/vector/attention_pairs.h codelets/cpu/vector/packing.h \
	codelets/cpu/vector/product_amx.c codelets/cpu/vector/product_avx512.c codelets/cpu/vector/words.h
codelets_cpu_libavx512_la_CFLAGS = $(AM_CFLAGS) -mavx512bw -mavx512dq -mavx512vl -mfma \
	-DSW_LANES_HEADER='<codelets/cpu/vector/lanes_avx512.h>'
endif

EXTRA_PROGRAMS += bench/kernels
bench_kernels_SOURCES = bench/kernels.c
bench_kernels_LDADD = libcore.la

# These flags let the compiler vectorise the marked loops. They change no result and bring in no runtime.
noinst_LTLIBRARIES += codelets/optimizers/liboptimizers.la
libcore_la_LIBADD += codelets/optimizers/liboptimizers.la
codelets_optimizers_liboptimizers_la_CFLAGS = $(AM_CFLAGS) -fopenmp-simd -fno-trapping-math
codelets_optimizers_liboptimizers_la_SOURCES = \
	codelets/optimizers/adadelta.c \
	codelets/optimizers/adafactor.c \
	codelets/optimizers/adagrad.c \
	codelets/optimizers/adam.c \
	codelets/optimizers/adamax.c \
	codelets/optimizers/asgd.c \
	codelets/optimizers/loops.c codelets/optimizers/loops.h \
	codelets/optimizers/lr_schedule.c \
	codelets/optimizers/muon.c \
	codelets/optimizers/nadam.c \
	codelets/optimizers/optimizer.c codelets/optimizers/optimizer.h \
	codelets/optimizers/radam.c \
	codelets/optimizers/rmsprop.c \
	codelets/optimizers/rprop.c \
	codelets/optimizers/sgd.c

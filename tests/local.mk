# Test programs whose names end in .mpi run on three ranks, and in .mpi4 on four, for meshes of two dimensions.
TEST_EXTENSIONS += .mpi .mpi4
MPI_LOG_COMPILER = $(srcdir)/tests/launch 3
MPI4_LOG_COMPILER = $(srcdir)/tests/launch 4

# Builds against Open MPI 5 and MPICH, with this build's arguments for configure, and tests both.
.PHONY: check-other-mpis
check-other-mpis:
	eval "MAKEFLAGS= $(srcdir)/tests/other-mpis $$(./config.status --config)"

if SANITIZED
shardweave_SOURCES += tests/mpi_leaks.c
endif

if HAVE_CUNIT
check_LTLIBRARIES += tests/libharness.la
tests_libharness_la_SOURCES = tests/harness.c tests/harness.h
tests_libharness_la_LIBADD = libcore.la $(CUNIT_LIBS)
if SANITIZED
tests_libharness_la_SOURCES += tests/mpi_leaks.c
endif
# Flags of its own give that object another name than the command's.
tests_libharness_la_CPPFLAGS = $(AM_CPPFLAGS)

include tests/kernels/local.mk
include tests/formats/local.mk
include tests/chat/local.mk
include tests/models/local.mk
include tests/fuzz/local.mk
include tests/unit/local.mk
include tests/planner/local.mk
include tests/simulate/local.mk
include tests/api/local.mk
include tests/ops/local.mk
include tests/optimizers/local.mk
include tests/tensors/local.mk
include tests/checkpoints/local.mk
include tests/guest/local.mk
endif
include tests/command/local.mk
if HAVE_CUNIT
include tests/devices/local.mk
endif
include tests/installed/local.mk

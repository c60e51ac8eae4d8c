# One non-recursive build. Each folder lists its own files in local.mk.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(srcdir)/include $(DEPS_CFLAGS)
# Contraction stays off so that the compiler never changes a result's bits; kernels fuse explicitly.
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -ffp-contract=off -fno-math-errno $(WARN_CFLAGS)

# All of the library's code, with its internal names still visible to the unit tests.
noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES =
libcore_la_LIBADD = $(STARPU_LIBS) $(MPI_LIBS) $(HWLOC_LIBS) $(JANSSON_LIBS) $(TEXT_LIBS) $(NETTLE_LIBS) $(DNNL_LIBS) -lm

lib_LTLIBRARIES = libshardweave.la
libshardweave_la_SOURCES =
libshardweave_la_LIBADD = libcore.la
libshardweave_la_LDFLAGS = -no-undefined -version-info 1:0:1

include_HEADERS = include/shardweave.h
pkginclude_HEADERS =
bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
EXTRA_PROGRAMS =
TESTS =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md LICENSE README.md docs bootstrap .ci/install-packages deps tests/fresh-system tests/hosts tests/launch tests/leaks.supp \
	tests/other-mpis tests/slurm demo/config.json demo/run demo/tokenizer.json

# Tests find the command, the launcher (RANKS COMMAND...) and their data through these variables.
AM_TESTS_ENVIRONMENT = export \
	SW_TEST_COMMAND='$(abs_builddir)/shardweave' \
	SW_TEST_LAUNCH='$(abs_srcdir)/tests/launch' \
	SW_TEST_MPIEXEC='$(MPIEXEC)' \
	SW_TEST_SLURM="$${SW_TEST_SLURM:-$(abs_builddir)/slurm}" \
	SW_TEST_DATA='$(abs_srcdir)/tests/data' \
	STARPU_HOME='$(abs_builddir)/tests/starpu' \
	SW_TEST_TIMEOUT=900 \
	HF_HUB_OFFLINE=1 \
	HWLOC_COMPONENTS=-opencl,-gl,-linuxio,-pci \
	ASAN_OPTIONS=allocator_may_return_null=1 \
	LSAN_OPTIONS='suppressions=$(abs_srcdir)/tests/leaks.supp:print_suppressions=0' \
	UBSAN_OPTIONS=print_stacktrace=1;
TEST_EXTENSIONS = .py
LOG_COMPILER = timeout 900
PY_LOG_COMPILER = timeout 900 $(PYTHON) -B

# An interpreter with PyTorch and transformers, for `make bench` and `make check-real-model` alone.
TORCH_PYTHON ?= $(PYTHON)

include base/local.mk
include mesh/local.mk
include codelets/local.mk
include codelets/accelerator/local.mk
include codelets/cpu/local.mk
include codelets/optimizers/local.mk
include formats/local.mk
include settings/local.mk
include sched/local.mk
include context/local.mk
include tasks/local.mk
include tasks/checkpoint/local.mk
include models/local.mk
include cli/local.mk
include tests/local.mk
include examples/local.mk
include bench/local.mk
include bench/bundle/local.mk
include packaging/local.mk

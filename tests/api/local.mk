API_TESTS = tests/api/alone tests/api/together.mpi
check_PROGRAMS += $(API_TESTS)
TESTS += $(API_TESTS)

# These run on one rank and on three.
api_test_sources = \
	tests/api/support.c tests/api/support.h \
	tests/api/test_check.c \
	tests/api/test_custom.c \
	tests/api/test_loss.c \
	tests/api/test_outputs.c \
	tests/api/test_packing.c \
	tests/api/test_pitfalls.c \
	tests/api/test_weights.c

tests_api_alone_SOURCES = $(api_test_sources) tests/api/test_allocation.c tests/api/test_misuse.c
tests_api_alone_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc \
	-Wl,--wrap=strdup,--wrap=strndup,--wrap=tsearch,--wrap=mmap
tests_api_alone_LDADD = tests/unit/libfixture.la

tests_api_together_mpi_SOURCES = $(api_test_sources) tests/api/test_ranks.c
tests_api_together_mpi_LDADD = tests/unit/libfixture.la

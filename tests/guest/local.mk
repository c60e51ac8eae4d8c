# The library inside another program. A process ends MPI only once, so each way to end has a program.
GUEST_TESTS = tests/guest/alone tests/guest/together.mpi tests/guest/finalised.mpi
check_PROGRAMS += $(GUEST_TESTS)
TESTS += $(GUEST_TESTS)

guest_test_sources = tests/checkpoints/session.c tests/checkpoints/session.h

tests_guest_alone_SOURCES = $(guest_test_sources) \
	tests/guest/test_policy.c tests/guest/test_process.c tests/guest/test_threads.c
tests_guest_alone_LDADD = tests/unit/libfixture.la

tests_guest_together_mpi_SOURCES = $(guest_test_sources) tests/guest/test_job.c
tests_guest_together_mpi_LDADD = tests/unit/libfixture.la

tests_guest_finalised_mpi_SOURCES = $(guest_test_sources) tests/guest/test_finalised.c
tests_guest_finalised_mpi_LDADD = tests/unit/libfixture.la

check_LTLIBRARIES += tests/unit/libfixture.la
tests_unit_libfixture_la_SOURCES = \
	tests/unit/fixture.c tests/unit/fixture.h \
	tests/unit/slopes.c tests/unit/slopes.h
tests_unit_libfixture_la_LIBADD = tests/libharness.la

UNIT_TESTS = tests/unit/alone tests/unit/together.mpi
check_PROGRAMS += $(UNIT_TESTS)
TESTS += $(UNIT_TESTS)

tests_unit_alone_SOURCES = \
	tests/ops/cases.c \
	tests/unit/test_balancer.c \
	tests/unit/test_budget.c \
	tests/unit/test_grants.c \
	tests/unit/test_gradients.c \
	tests/unit/test_machine.c \
	tests/unit/test_packing.c \
	tests/unit/test_placement.c \
	tests/unit/test_settings.c \
	tests/unit/test_worker_queues.c
tests_unit_alone_LDADD = tests/unit/libfixture.la

tests_unit_together_mpi_SOURCES = \
	cli/train/drift.c \
	tests/unit/test_adaptive.c \
	tests/unit/test_collectives.c \
	tests/unit/test_drift.c \
	tests/unit/test_same_answer.c \
	tests/unit/test_slices.c
tests_unit_together_mpi_LDADD = tests/unit/libfixture.la

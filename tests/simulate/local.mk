check_PROGRAMS += tests/simulate/alone
TESTS += tests/simulate/alone

tests_simulate_alone_SOURCES = \
	tests/simulate/test_clusters.c \
	tests/simulate/test_resources.c
tests_simulate_alone_LDADD = tests/unit/libfixture.la

CHECKPOINT_TESTS = tests/checkpoints/alone tests/checkpoints/together.mpi4
check_PROGRAMS += $(CHECKPOINT_TESTS)
TESTS += $(CHECKPOINT_TESTS)

checkpoint_test_sources = tests/checkpoints/session.c tests/checkpoints/session.h tests/checkpoints/test_saver.c
checkpoint_test_sources += tests/checkpoints/test_failed_steps.c tests/checkpoints/test_retention.c
checkpoint_test_wraps = -Wl,--wrap=write,--wrap=fsync,--wrap=rename

tests_checkpoints_alone_SOURCES = $(checkpoint_test_sources) tests/checkpoints/test_damage.c
tests_checkpoints_alone_LDFLAGS = $(checkpoint_test_wraps)
tests_checkpoints_alone_LDADD = tests/optimizers/libnetwork.la

tests_checkpoints_together_mpi4_SOURCES = $(checkpoint_test_sources) tests/checkpoints/test_resume.c
tests_checkpoints_together_mpi4_SOURCES += tests/checkpoints/test_private_folders.c tests/checkpoints/test_spool.c
tests_checkpoints_together_mpi4_LDFLAGS = $(checkpoint_test_wraps) -Wl,--wrap=sw_file_open,--wrap=sw_transport_exchange
tests_checkpoints_together_mpi4_LDFLAGS += -Wl,--wrap=sw_chunk_answer,--wrap=sw_available_memory_bytes,--wrap=sw_memory_loans_await
tests_checkpoints_together_mpi4_LDFLAGS += -Wl,--wrap=sw_chunks_create
tests_checkpoints_together_mpi4_LDADD = tests/optimizers/libnetwork.la

EXTRA_DIST += tests/races tests/races.supp

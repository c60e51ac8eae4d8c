TENSOR_TESTS = tests/tensors/together.mpi tests/tensors/grid.mpi4
check_PROGRAMS += $(TENSOR_TESTS)
TESTS += $(TENSOR_TESTS)

tests_tensors_together_mpi_SOURCES = \
	tests/tensors/test_contents.c \
	tests/tensors/test_meshes.c \
	tests/tensors/test_redistribution.c
tests_tensors_together_mpi_LDADD = tests/optimizers/libnetwork.la

tests_tensors_grid_mpi4_SOURCES = $(tests_tensors_together_mpi_SOURCES) tests/optimizers/test_layouts.c
tests_tensors_grid_mpi4_LDADD = tests/optimizers/libnetwork.la

formats_tests = \
	tests/formats/test_changes \
	tests/formats/test_config \
	tests/formats/test_dataset \
	tests/formats/test_examples \
	tests/formats/test_file \
	tests/formats/test_memory \
	tests/formats/test_model \
	tests/formats/test_safetensors \
	tests/formats/test_saving \
	tests/formats/test_tokenizer \
	tests/formats/test_tokens
check_PROGRAMS += $(formats_tests)
TESTS += $(formats_tests)

formats_scratch = tests/formats/scratch.c tests/formats/scratch.h
tests_formats_test_changes_SOURCES = tests/formats/test_changes.c $(formats_scratch)
tests_formats_test_changes_LDADD = tests/libharness.la
tests_formats_test_config_SOURCES = tests/formats/test_config.c $(formats_scratch)
tests_formats_test_config_LDADD = tests/libharness.la
tests_formats_test_dataset_SOURCES = tests/formats/test_dataset.c $(formats_scratch)
tests_formats_test_dataset_LDADD = tests/libharness.la
tests_formats_test_examples_SOURCES = tests/formats/test_examples.c $(formats_scratch)
tests_formats_test_examples_LDADD = tests/libharness.la
tests_formats_test_file_SOURCES = tests/formats/test_file.c $(formats_scratch)
tests_formats_test_file_LDADD = tests/libharness.la
tests_formats_test_memory_SOURCES = tests/formats/test_memory.c $(formats_scratch)
tests_formats_test_memory_LDADD = tests/libharness.la
tests_formats_test_model_SOURCES = tests/formats/test_model.c $(formats_scratch)
tests_formats_test_model_LDADD = tests/libharness.la
tests_formats_test_safetensors_SOURCES = tests/formats/test_safetensors.c $(formats_scratch)
tests_formats_test_safetensors_LDADD = tests/libharness.la
tests_formats_test_saving_SOURCES = tests/formats/test_saving.c $(formats_scratch)
tests_formats_test_saving_LDADD = tests/libharness.la
tests_formats_test_tokenizer_SOURCES = tests/formats/test_tokenizer.c $(formats_scratch)
tests_formats_test_tokenizer_LDADD = tests/libharness.la
tests_formats_test_tokens_SOURCES = tests/formats/test_tokens.c $(formats_scratch)
tests_formats_test_tokens_LDADD = tests/libharness.la

check_PROGRAMS += tests/formats/test_mirror.mpi
TESTS += tests/formats/test_mirror.mpi
tests_formats_test_mirror_mpi_SOURCES = tests/formats/test_mirror.c $(formats_scratch)
tests_formats_test_mirror_mpi_LDADD = tests/libharness.la

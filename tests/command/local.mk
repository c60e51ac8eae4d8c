# Black-box tests of the command. `make check COMMAND_TESTS=` leaves them out.
COMMAND_TESTS = \
	tests/command/test_parity.py \
	tests/command/test_train.py \
	tests/command/test_mesh.py \
	tests/command/test_adaptive.py \
	tests/command/test_cores.py \
	tests/command/test_hosts.py \
	tests/command/test_mirrors.py \
	tests/command/test_launchers.py \
	tests/command/test_slurm.py \
	tests/command/test_resume.py \
	tests/command/test_checkpoint_files.py \
	tests/command/test_private_folders.py \
	tests/command/test_interruptions.py \
	tests/command/test_launch.py \
	tests/command/test_healing.py \
	tests/command/test_autosave.py \
	tests/command/test_endings.py \
	tests/command/test_eval.py \
	tests/command/test_generate.py \
	tests/command/test_lora.py \
	tests/command/test_data.py \
	tests/command/test_changed_data.py \
	tests/command/test_files.py \
	tests/command/test_memory.py \
	tests/command/test_records.py \
	tests/command/test_chat.py \
	tests/command/test_folders.py \
	tests/command/test_defaults.py \
	tests/command/test_packing.py \
	tests/command/test_policies.py \
	tests/command/test_scheduler.py \
	tests/command/test_plan.py \
	tests/command/test_resources.py \
	tests/command/test_validation.py \
	tests/command/test_hub.py \
	tests/command/test_outputs.py \
	tests/command/test_terminal.py \
	tests/command/test_report.py \
	tests/command/test_bad_input.py
TESTS += $(COMMAND_TESTS)
EXTRA_DIST += $(COMMAND_TESTS) tests/command/launching.py tests/command/support.py tests/data tests/reference

# The command, with allocations that fail on request.
check_PROGRAMS += tests/command/starved
tests_command_starved_SOURCES = $(shardweave_SOURCES) tests/command/starve.c
tests_command_starved_LDFLAGS = -Wl,--wrap=calloc
tests_command_starved_LDADD = libcore.la

# The command, which dies on request in the middle of a save.
check_PROGRAMS += tests/command/killed
tests_command_killed_SOURCES = $(shardweave_SOURCES) tests/command/kill.c
tests_command_killed_LDFLAGS = -Wl,--wrap=rename
tests_command_killed_LDADD = libcore.la

# The command, whose rank 0 falls behind in MPI_Init.
check_PROGRAMS += tests/command/delayed
tests_command_delayed_SOURCES = $(shardweave_SOURCES) tests/command/delay_fence.c
tests_command_delayed_LDFLAGS = -Wl,--export-dynamic-symbol=PMIx_Fence_nb
tests_command_delayed_LDADD = libcore.la

# A longer run, against transformers: make check-real-model TORCH_PYTHON=/path/to/venv/bin/python
.PHONY: check-real-model
check-real-model: shardweave$(EXEEXT)
	$(TORCH_PYTHON) -B $(srcdir)/tests/reference/check_real_model.py --command $(abs_builddir)/shardweave
	$(TORCH_PYTHON) -B $(srcdir)/tests/reference/check_adapters.py --command $(abs_builddir)/shardweave

# Linked to the core itself, so that the program in the build folder is the real one and not a libtool script.
bin_PROGRAMS += shardweave
shardweave_LDADD = libcore.la
shardweave_SOURCES = \
	cli/batch.c cli/batch.h \
	cli/chart.c cli/chart.h \
	cli/compare.c \
	cli/data.c \
	cli/dataset.c \
	cli/drift.c cli/drift.h \
	cli/earlier_run.c cli/earlier_run.h \
	cli/ending.c \
	cli/env.c \
	cli/eval.c \
	cli/exit.h \
	cli/export.c \
	cli/facts.c cli/facts.h \
	cli/fields.c \
	cli/flags.c cli/flags.h \
	cli/generate.c \
	cli/guard.c cli/guard.h \
	cli/health.c cli/health.h \
	cli/history.c cli/history.h \
	cli/html.c cli/html.h \
	cli/hub.c \
	cli/inspect.c \
	cli/job.c cli/job.h \
	cli/launch/allocation.c cli/launch/allocation.h \
	cli/launch/attempt.c cli/launch/supervisor.h \
	cli/launch/child.c cli/launch/child.h \
	cli/launch/hosts.c cli/launch/hosts.h \
	cli/launch/launch.c cli/launch/launch.h \
	cli/launch/launcher.c cli/launch/launcher.h \
	cli/launch/membership.c cli/launch/membership.h \
	cli/launch/mpiexec.c \
	cli/launch/probe.c cli/launch/probe.h \
	cli/launch/protocol.c cli/launch/protocol.h \
	cli/launch/reaper.c cli/launch/reaper.h \
	cli/launch/requests.c cli/launch/requests.h \
	cli/launch/resumption.c cli/launch/resumption.h \
	cli/launch/srun.c \
	cli/launch/supervised.c cli/launch/supervised.h \
	cli/launch/words.c cli/launch/words.h \
	cli/main.c \
	cli/marks.c cli/marks.h \
	cli/metrics.c cli/metrics.h \
	cli/model.c \
	cli/optimizer.c cli/optimizer.h \
	cli/options.c \
	cli/output.c cli/output.h \
	cli/parse.c \
	cli/plan.c \
	cli/print.c cli/print.h \
	cli/progress.c \
	cli/report.c cli/report.h \
	cli/restarts.c cli/restarts.h \
	cli/resume.c cli/resume.h \
	cli/room.c cli/room.h \
	cli/signals.c cli/signals.h \
	cli/steps.c \
	cli/summing_up.c cli/summing_up.h \
	cli/terminal.c cli/terminal.h \
	cli/timeline.c cli/timeline.h \
	cli/tokenize.c \
	cli/topology.c \
	cli/train.c cli/training.h

# Linked to the core itself, so that the program in the build folder is the real one and not a libtool script.
bin_PROGRAMS += shardweave
shardweave_LDADD = libcore.la
shardweave_SOURCES = \
	cli/main.c

shardweave_SOURCES += \
	cli/common/exit.h \
	cli/common/flags.c cli/common/flags.h \
	cli/common/help.c \
	cli/common/parse.c \
	cli/common/print.c cli/common/print.h \
	cli/common/progress.c \
	cli/common/protocol.c cli/common/protocol.h \
	cli/common/signals.c cli/common/signals.h \
	cli/common/supervised.c cli/common/supervised.h \
	cli/common/terminal.c cli/common/terminal.h \
	cli/common/words.c cli/common/words.h

shardweave_SOURCES += \
	cli/job/batch.c cli/job/batch.h \
	cli/job/compare.c \
	cli/job/dataset.c \
	cli/job/evaluation.c \
	cli/job/facts.c cli/job/facts.h \
	cli/job/fields.c \
	cli/job/guard.c cli/job/guard.h \
	cli/job/health.c cli/job/health.h \
	cli/job/hub.c \
	cli/job/job.c cli/job/job.h \
	cli/job/marks.c cli/job/marks.h \
	cli/job/model.c \
	cli/job/optimizer.c cli/job/optimizer.h \
	cli/job/options.c \
	cli/job/resumption.c cli/job/resumption.h \
	cli/job/step.h \
	cli/job/unused_cores.c

shardweave_SOURCES += \
	cli/launch/allocation.c cli/launch/allocation.h \
	cli/launch/attempt.c \
	cli/launch/child.c cli/launch/child.h \
	cli/launch/hosts.c cli/launch/hosts.h \
	cli/launch/launch.c cli/launch/launch.h \
	cli/launch/launcher.c cli/launch/launcher.h \
	cli/launch/membership.c cli/launch/membership.h \
	cli/launch/mpiexec.c \
	cli/launch/probe.c cli/launch/probe.h \
	cli/launch/reaper.c cli/launch/reaper.h \
	cli/launch/requests.c cli/launch/requests.h \
	cli/launch/srun.c \
	cli/launch/supervisor.h

shardweave_SOURCES += \
	cli/report/chart.c cli/report/chart.h \
	cli/report/history.c cli/report/history.h \
	cli/report/html.c cli/report/html.h \
	cli/report/metrics.c cli/report/metrics.h \
	cli/report/report.c cli/report/report.h \
	cli/report/restarts.c cli/report/restarts.h \
	cli/report/share_changes.c cli/report/share_changes.h \
	cli/report/timeline.c cli/report/timeline.h

shardweave_SOURCES += \
	cli/subcommands/cluster_file.c cli/subcommands/cluster_file.h \
	cli/subcommands/data.c \
	cli/subcommands/env.c \
	cli/subcommands/eval.c \
	cli/subcommands/export.c \
	cli/subcommands/generate.c \
	cli/subcommands/inspect.c \
	cli/subcommands/plan.c \
	cli/subcommands/tokenize.c \
	cli/subcommands/topology.c

shardweave_SOURCES += \
	cli/train/drift.c cli/train/drift.h \
	cli/train/earlier_run.c cli/train/earlier_run.h \
	cli/train/ending.c \
	cli/train/output.c cli/train/output.h \
	cli/train/resume.c cli/train/resume.h \
	cli/train/room.c cli/train/room.h \
	cli/train/share_log.c cli/train/share_log.h \
	cli/train/steps.c \
	cli/train/summing_up.c cli/train/summing_up.h \
	cli/train/train.c \
	cli/train/training.h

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

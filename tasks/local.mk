pkginclude_HEADERS += \
	include/shardweave/collectives.h \
	include/shardweave/custom.h \
	include/shardweave/graph.h \
	include/shardweave/insight.h \
	include/shardweave/ops.h \
	include/shardweave/starpu.h \
	include/shardweave/tensor.h \
	include/shardweave/trainer.h
libcore_la_SOURCES += \
	tasks/all_reduce.c \
	tasks/arrangement.c \
	tasks/batch.c \
	tasks/budget.c tasks/budget.h \
	tasks/callbacks.c \
	tasks/check.c \
	tasks/collectives.c tasks/collectives.h \
	tasks/compare.c \
	tasks/contents.c tasks/contents.h \
	tasks/custom.c tasks/custom.h \
	tasks/custom_starpu.c \
	tasks/dependencies.c tasks/dependencies.h \
	tasks/dot.c \
	tasks/emit.c \
	tasks/exchange.c \
	tasks/execute.c \
	tasks/fuse.c \
	tasks/graph.c tasks/graph.h \
	tasks/halves.c \
	tasks/init.c tasks/init.h \
	tasks/job.c tasks/job.h \
	tasks/leaves.c tasks/leaves.h \
	tasks/lookup.c \
	tasks/lower.c tasks/lower.h \
    tasks/machine.c \
	tasks/memory.c \
	tasks/ops.c \
	tasks/outline.c \
	tasks/parameters.c \
	tasks/plan.c tasks/plan.h \
	tasks/planner.c tasks/planner.h \
	tasks/predict.c \
	tasks/priorities.c \
	tasks/recompute.c \
	tasks/reduce.c \
	tasks/replicas.c \
	tasks/rounds.c \
	tasks/routes.c \
	tasks/sharding.c tasks/sharding.h \
	tasks/sides.c \
	tasks/simulate.c \
	tasks/split.c tasks/split.h \
	tasks/split_rules.c \
	tasks/step.c \
	tasks/step_codelets.c tasks/step_codelets.h \
	tasks/summary.c \
    tasks/survey.c \
	tasks/tensor.c tasks/tensor.h \
	tasks/tiles.c \
	tasks/timing.h \
	tasks/trace.c \
	tasks/trainer.c tasks/trainer.h \
	tasks/trial.c tasks/trial.h \
    tasks/tuning.c \
    tasks/tuning.h \
	tasks/units.c tasks/units.h \
	tasks/unshard.c \
	tasks/update.c \
	tasks/workplaces.c

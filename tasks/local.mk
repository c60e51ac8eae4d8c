pkginclude_HEADERS += \
	include/shardweave/collectives.h \
	include/shardweave/custom.h \
	include/shardweave/graph.h \
	include/shardweave/insight.h \
	include/shardweave/ops.h \
	include/shardweave/packing.h \
	include/shardweave/starpu.h \
	include/shardweave/tensor.h \
	include/shardweave/trainer.h

libcore_la_SOURCES += \
	tasks/graph/collectives.c tasks/graph/collectives.h \
	tasks/graph/custom.c tasks/graph/custom.h \
	tasks/graph/custom_starpu.c \
	tasks/graph/graph.c tasks/graph/graph.h \
	tasks/graph/init.c tasks/graph/init.h \
	tasks/graph/loss.c tasks/graph/loss.h \
	tasks/graph/nodes.c \
	tasks/graph/ops.c \
	tasks/graph/parameters.c \
	tasks/graph/selection.c tasks/graph/selection.h \
	tasks/graph/units.c tasks/graph/units.h

libcore_la_SOURCES += \
	tasks/program/arrangement.c \
	tasks/program/fuse.c \
	tasks/program/job.c tasks/program/job.h \
	tasks/program/lower.c tasks/program/lower.h \
	tasks/program/packing.c tasks/program/packing.h \
	tasks/program/recompute.c \
	tasks/program/split.c tasks/program/split.h \
	tasks/program/split_rules.c \
	tasks/program/step_codelets.c tasks/program/step_codelets.h

libcore_la_SOURCES += \
	tasks/plan/all_reduce.c \
	tasks/plan/dependencies.c tasks/plan/dependencies.h \
	tasks/plan/emit.c \
	tasks/plan/exchange.c \
	tasks/plan/lookup.c \
	tasks/plan/memory.c \
	tasks/plan/outline.c \
	tasks/plan/plan.c tasks/plan/plan.h \
	tasks/plan/planner.c tasks/plan/planner.h \
	tasks/plan/reduce.c \
	tasks/plan/replicas.c \
	tasks/plan/rounds.c \
	tasks/plan/routes.c \
	tasks/plan/sharding.c tasks/plan/sharding.h \
	tasks/plan/sides.c \
	tasks/plan/tiles.c \
	tasks/plan/unshard.c \
	tasks/plan/update.c

libcore_la_SOURCES += \
	tasks/choice/budget.c tasks/choice/budget.h \
	tasks/choice/machine.c \
	tasks/choice/predict.c \
	tasks/choice/priorities.c \
	tasks/choice/simulate.c \
	tasks/choice/survey.c \
	tasks/choice/task_records.c tasks/choice/task_records.h \
	tasks/choice/timing.h \
	tasks/choice/trial.c tasks/choice/trial.h \
	tasks/choice/tuning.c tasks/choice/tuning.h

libcore_la_SOURCES += \
	tasks/trainer/batch.c \
	tasks/trainer/callbacks.c \
	tasks/trainer/check.c \
	tasks/trainer/compare.c \
	tasks/trainer/contents.c tasks/trainer/contents.h \
	tasks/trainer/dot.c \
	tasks/trainer/execute.c \
	tasks/trainer/failures.c \
	tasks/trainer/backward_update.c \
	tasks/trainer/micro_batch.c tasks/trainer/micro_batch.h \
	tasks/trainer/outputs.c tasks/trainer/outputs.h \
	tasks/trainer/parameters.c \
	tasks/trainer/saved_layout.c tasks/trainer/saved_layout.h \
	tasks/trainer/step.c \
	tasks/trainer/summary.c \
	tasks/trainer/tensor.c tasks/trainer/tensor.h \
	tasks/trainer/timeline.c tasks/trainer/timeline.h \
	tasks/trainer/trace.c \
	tasks/trainer/trainer.c tasks/trainer/trainer.h \
	tasks/trainer/workplaces.c

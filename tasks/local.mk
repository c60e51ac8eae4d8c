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
	tasks/program/check.c \
	tasks/program/fuse.c \
	tasks/program/narrow.c \
	tasks/program/tiles.c \
	tasks/program/invariant.h \
	tasks/program/job.c tasks/program/job.h \
	tasks/program/load.h \
	tasks/program/lower.c tasks/program/lower.h \
	tasks/program/packing.c tasks/program/packing.h \
	tasks/program/print.c \
	tasks/program/recompute.c \
	tasks/program/room.c \
	tasks/program/split.c tasks/program/split.h \
	tasks/program/split_rules.c \
	tasks/program/step_codelets.c tasks/program/step_codelets.h

libcore_la_SOURCES += \
	tasks/place/check.c \
	tasks/place/cuts.c tasks/place/cuts.h \
	tasks/place/place.c tasks/place/place.h \
	tasks/place/print.c \
	tasks/place/process_group.c tasks/place/process_group.h \
	tasks/place/queries.c \
	tasks/place/storage.c tasks/place/storage.h

libcore_la_SOURCES += \
	tasks/schedule/check.c \
	tasks/schedule/fsdp.c \
	tasks/schedule/print.c \
	tasks/schedule/schedule.c tasks/schedule/schedule.h \
	tasks/schedule/visits.c

libcore_la_SOURCES += \
	tasks/tile/activations.c \
	tasks/tile/all_reduce.c \
	tasks/tile/check.c \
	tasks/tile/collectives.c \
	tasks/tile/exchange.c \
	tasks/tile/gathered.c \
	tasks/tile/gradients.c tasks/tile/gradients.h \
	tasks/tile/lookup.c \
	tasks/tile/norm.c \
	tasks/tile/ops.c \
	tasks/tile/optimizer_rounds.c \
	tasks/tile/print.c \
	tasks/tile/reduce_scatter.c \
	tasks/tile/replicas.c \
	tasks/tile/shards.c \
	tasks/tile/grids.c \
	tasks/tile/slices.c \
	tasks/tile/tile.c tasks/tile/tile.h \
	tasks/tile/tiler.h \
	tasks/tile/update.c \
	tasks/tile/work.c tasks/tile/work.h

libcore_la_SOURCES += \
	tasks/route/check.c \
	tasks/route/cost.c \
	tasks/route/hops.c \
	tasks/route/print.c \
	tasks/route/route.c tasks/route/route.h \
	tasks/route/routing.h

libcore_la_SOURCES += \
	tasks/group/check.c \
	tasks/group/group.c tasks/group/group.h \
	tasks/group/print.c

libcore_la_SOURCES += \
	tasks/allocate/accesses.c \
	tasks/allocate/allocate.c tasks/allocate/allocate.h \
	tasks/allocate/check.c \
	tasks/allocate/gaps.c tasks/allocate/gaps.h \
	tasks/allocate/lives.c tasks/allocate/lives.h \
	tasks/allocate/print.c \
	tasks/allocate/slots.c

libcore_la_SOURCES += \
	tasks/plan/accelerator_scratch.c tasks/plan/accelerator_scratch.h \
	tasks/plan/attention.c tasks/plan/attention.h \
	tasks/plan/dependencies.c tasks/plan/dependencies.h \
	tasks/plan/plan.c tasks/plan/plan.h

libcore_la_SOURCES += \
	tasks/simulate/heap.h \
	tasks/simulate/launches.c tasks/simulate/launches.h \
	tasks/simulate/machine.c tasks/simulate/machine.h \
	tasks/simulate/network.c tasks/simulate/network.h \
	tasks/simulate/simulate.c tasks/simulate/simulate.h \
	tasks/simulate/workload.c tasks/simulate/workload.h

libcore_la_SOURCES += \
	tasks/choice/budget.h \
	tasks/choice/cluster.c tasks/choice/cluster.h \
	tasks/choice/dump.c tasks/choice/dump.h \
	tasks/choice/equipment.c \
	tasks/choice/hosts.c \
	tasks/choice/measure.c tasks/choice/measure.h \
	tasks/choice/predict.c \
	tasks/choice/priorities.c tasks/choice/priorities.h \
	tasks/choice/refusal.c tasks/choice/refusal.h \
	tasks/choice/search.c tasks/choice/search.h \
	tasks/choice/stand_ins.c tasks/choice/stand_ins.h \
	tasks/choice/survey.c tasks/choice/survey.h \
	tasks/choice/task_records.c tasks/choice/task_records.h \
	tasks/choice/trial.c tasks/choice/trial.h \
	tasks/choice/tuning.c tasks/choice/tuning.h

libcore_la_SOURCES += \
	tasks/trainer/balancer.c tasks/trainer/balancer.h \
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
	tasks/trainer/shares.c tasks/trainer/shares.h \
	tasks/trainer/step.c \
	tasks/trainer/submission.c \
	tasks/trainer/summary.c \
	tasks/trainer/tensor.c tasks/trainer/tensor.h \
	tasks/trainer/timeline.c tasks/trainer/timeline.h \
	tasks/trainer/trace.c \
	tasks/trainer/trainer.c tasks/trainer/trainer.h \
	tasks/trainer/workplaces.c

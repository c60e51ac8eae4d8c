pkginclude_HEADERS += include/shardweave/context.h include/shardweave/mpi.h include/shardweave/settings.h
libcore_la_SOURCES += \
	sched/attachment.c sched/attachment.h \
	sched/calibration.c sched/calibration.h \
	sched/carriage.c sched/carriage.h \
	sched/config.h \
	sched/context.c sched/context.h \
	sched/delay.h \
	sched/grant.c \
	sched/hatch.h \
	sched/host.c \
	sched/idle.c sched/idle.h \
	sched/lane.c sched/lane.h \
	sched/links.c \
	sched/memory_loan.c sched/memory_loan.h \
	sched/memory_check.c \
	sched/policy.c sched/policy.h \
	sched/reading.c sched/reading.h \
	sched/roll_call.c \
	sched/run.h \
	sched/runtime.c sched/runtime.h \
	sched/setting_table.c sched/setting_table.h \
	sched/settings.c sched/settings.h \
	sched/site.c \
	sched/slots.c sched/slots.h \
	sched/submit.c \
	sched/task.h \
	sched/watchdog.c sched/watchdog.h

libcore_la_SOURCES += \
	sched/async_read.c sched/async_read.h \
	sched/attachment.h \
	sched/bounce_buffer.h \
	sched/calibration.c sched/calibration.h \
	sched/delay.h \
	sched/heartbeat.c sched/heartbeat.h \
	sched/idle.c sched/idle.h \
	sched/launched.c sched/launched.h \
	sched/pacing.h \
	sched/policy.c sched/policy.h \
	sched/progress_thread.c sched/progress_thread.h \
	sched/queues.c sched/queues.h \
	sched/run.h \
	sched/runtime.c sched/runtime.h \
	sched/slots.c sched/slots.h \
	sched/staging.c sched/staging.h \
	sched/submit.c \
	sched/submitter.c sched/submitter.h \
	sched/task.h \
	sched/transfer.c sched/transfer.h \
	sched/watchdog.c sched/watchdog.h

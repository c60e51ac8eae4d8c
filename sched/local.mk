libcore_la_SOURCES += \
	sched/async_read.c sched/async_read.h \
	sched/attachment.h \
	sched/bounce_buffer.h \
	sched/calibration.c sched/calibration.h \
	sched/delay.h \
	sched/heartbeat.c sched/heartbeat.h \
	sched/idle.c sched/idle.h \
	sched/launched.c sched/launched.h \
	sched/named_codelets.c sched/named_codelets.h \
	sched/pacing.h \
	sched/policy.c sched/policy.h \
	sched/policy_choice.c sched/policy_choice.h \
	sched/progress_thread.c sched/progress_thread.h \
	sched/queues.c sched/queues.h \
	sched/run.h \
	sched/runtime.c sched/runtime.h \
	sched/slots.c sched/slots.h \
	sched/staging.c sched/staging.h \
	sched/submit.c \
	sched/submitter.c sched/submitter.h \
	sched/task.h \
	sched/task_queue.c sched/task_queue.h \
	sched/transfer.c sched/transfer.h \
	sched/watchdog.c sched/watchdog.h \
	sched/worker_queues.c sched/worker_queues.h \
	sched/worker_speeds.c sched/worker_speeds.h

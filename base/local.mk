pkginclude_HEADERS += include/shardweave/status.h include/shardweave/types.h
libcore_la_SOURCES += \
	base/clock.c base/clock.h \
	base/disk.c base/disk.h \
	base/environment.c base/environment.h \
	base/error.c base/error.h \
	base/guest.c base/guest.h \
	base/list.c base/list.h \
	base/numbers.h \
	base/openmp.c base/openmp.h \
	base/progress.c base/progress.h \
	base/random.h \
	base/shape.c base/shape.h \
	base/stream.c base/stream.h \
	base/task_kind.c base/task_kind.h \
	base/text.c base/text.h \
	base/turn.c base/turn.h

pkginclude_HEADERS += include/shardweave/checkpoint.h
libcore_la_SOURCES += \
	tasks/checkpoint/changes.c tasks/checkpoint/changes.h \
	tasks/checkpoint/chunk.c tasks/checkpoint/chunk.h \
	tasks/checkpoint/download.c tasks/checkpoint/download.h \
	tasks/checkpoint/interval.c tasks/checkpoint/interval.h \
	tasks/checkpoint/load.c \
	tasks/checkpoint/needs.c tasks/checkpoint/needs.h \
	tasks/checkpoint/preflight.c tasks/checkpoint/preflight.h \
	tasks/checkpoint/record.c tasks/checkpoint/record.h \
	tasks/checkpoint/save.c tasks/checkpoint/save.h \
	tasks/checkpoint/saver.c tasks/checkpoint/saver.h \
	tasks/checkpoint/saver_thread.c \
	tasks/checkpoint/snapshot.c tasks/checkpoint/snapshot.h \
	tasks/checkpoint/spool.c tasks/checkpoint/spool.h \
	tasks/checkpoint/upload.c tasks/checkpoint/upload.h

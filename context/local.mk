pkginclude_HEADERS += include/shardweave/context.h include/shardweave/mpi.h
libcore_la_SOURCES += \
	context/context.c context/context.h \
	context/device.c \
	context/grant.c \
	context/host.c \
	context/links.c \
	context/memory_check.c \
	context/memory_loan.c context/memory_loan.h \
	context/rank_info.c \
	context/roll_call.c

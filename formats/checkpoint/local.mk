libcore_la_SOURCES += \
	formats/checkpoint/checkpoint.c formats/checkpoint/checkpoint.h \
	formats/checkpoint/contents.c \
	formats/checkpoint/folder.c formats/checkpoint/folder.h \
	formats/checkpoint/intersection.c formats/checkpoint/intersection.h \
	formats/checkpoint/lock.c formats/checkpoint/lock.h \
	formats/checkpoint/manifest.c formats/checkpoint/manifest.h \
	formats/checkpoint/part.c formats/checkpoint/part.h

libcore_la_SOURCES += \
	formats/mirror/contents.c formats/mirror/contents.h \
	formats/mirror/file.c \
	formats/mirror/mirror.c formats/mirror/mirror.h \
	formats/mirror/model_files.c formats/mirror/model_files.h \
	formats/mirror/store.c formats/mirror/store.h

libcore_la_SOURCES += \
	formats/files/folder.c formats/files/folder.h \
	formats/files/json_records.c \
	formats/files/kind.c formats/files/kind.h \
	formats/files/readers.h \
	formats/files/records.c formats/files/records.h \
	formats/files/source.c formats/files/source.h

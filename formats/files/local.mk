libcore_la_SOURCES += \
	formats/files/records.c formats/files/records.h \
	formats/files/source.c formats/files/source.h

pkginclude_HEADERS += include/shardweave/outputs.h
libcore_la_SOURCES += \
	formats/outputs/guard.c \
	formats/outputs/location.c formats/outputs/location.h \
	formats/outputs/signatures.c formats/outputs/signatures.h

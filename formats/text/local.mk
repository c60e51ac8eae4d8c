libcore_la_SOURCES += \
	formats/text/cache.c formats/text/cache.h \
	formats/text/corpus.c formats/text/corpus.h \
	formats/text/entry.c formats/text/entry.h \
	formats/text/examples.c formats/text/examples.h \
	formats/text/tokenize.c

libcore_la_SOURCES += \
	formats/text/cache.c formats/text/cache.h \
	formats/text/corpus.c formats/text/corpus.h \
	formats/text/entry.c formats/text/entry.h \
	formats/text/examples.c formats/text/examples.h \
	formats/text/fields.c formats/text/fields.h \
	formats/text/inputs.c formats/text/inputs.h \
	formats/text/key.c formats/text/key.h \
	formats/text/messages.c formats/text/messages.h \
	formats/text/record.c formats/text/record.h \
	formats/text/sink.c formats/text/sink.h \
	formats/text/steady.c formats/text/steady.h \
	formats/text/survey.c \
	formats/text/tokenize.c

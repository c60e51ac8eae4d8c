libcore_la_SOURCES += \
	formats/chat/chat.c formats/chat/chat.h \
	formats/chat/expression.c formats/chat/template.c formats/chat/template.h formats/chat/term.c

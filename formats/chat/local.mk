pkginclude_HEADERS += include/shardweave/chat.h
libcore_la_SOURCES += \
	formats/chat/answer.c formats/chat/answers.h formats/chat/excerpts.c \
	formats/chat/chat.c formats/chat/chat.h \
	formats/chat/dialogue.c \
	formats/chat/layout.c formats/chat/layout.h \
	formats/chat/messages.c formats/chat/messages.h \
	formats/chat/omissions.c formats/chat/omissions.h \
	formats/chat/render.c formats/chat/render.h \
	formats/chat/sources.c formats/chat/sources.h \
	formats/chat/targets.c formats/chat/targets.h \
	formats/chat/jinja/builtins.h formats/chat/jinja/filters.c formats/chat/jinja/functions.c \
	formats/chat/jinja/methods.c formats/chat/jinja/sequence_filters.c formats/chat/jinja/tests.c \
	formats/chat/jinja/evaluate.c formats/chat/jinja/execute.c formats/chat/jinja/execute.h \
	formats/chat/jinja/lexer.c formats/chat/jinja/parse_expression.c \
	formats/chat/jinja/parse_statement.c formats/chat/jinja/syntax.h \
	formats/chat/jinja/operators.c formats/chat/jinja/print.c formats/chat/jinja/subscripts.c \
	formats/chat/jinja/term.c formats/chat/jinja/term.h \
	formats/chat/jinja/run.c formats/chat/jinja/run.h \
	formats/chat/jinja/strings.c formats/chat/jinja/strings.h \
	formats/chat/jinja/template.c formats/chat/jinja/template.h

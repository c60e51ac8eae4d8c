pkginclude_HEADERS += include/shardweave/data.h include/shardweave/hub.h include/shardweave/tokenizer.h
libcore_la_SOURCES += \
	formats/bytes.c formats/bytes.h \
	formats/chat/chat.c formats/chat/chat.h \
	formats/chat/expression.c formats/chat/template.c formats/chat/template.h formats/chat/term.c \
	formats/config.c formats/config.h \
	formats/dataset.c \
	formats/file.c formats/file.h \
	formats/hub/answer.c formats/hub/cache.c formats/hub/fetch.c formats/hub/http.c formats/hub/hub.h \
	formats/hub/locate.c formats/hub/settings.c \
	formats/json.c formats/json.h \
	formats/meter.h \
	formats/model_folder.h \
	formats/ranks.c formats/ranks.h \
	formats/safetensors.h formats/safetensors_read.c formats/safetensors_write.c \
	formats/shuffle.c formats/shuffle.h \
	formats/text/cache.c formats/text/cache.h \
	formats/text/corpus.c formats/text/corpus.h \
	formats/text/entry.c formats/text/entry.h \
	formats/text/records.c formats/text/records.h \
	formats/text/source.c formats/text/source.h \
	formats/text/tokenize.c \
	formats/tokenizer/bpe.c formats/tokenizer/bpe.h \
	formats/tokenizer/decode.c formats/tokenizer/encode.c \
	formats/tokenizer/pattern.c formats/tokenizer/pattern.h \
	formats/tokenizer/read_model.c formats/tokenizer/read_steps.c \
	formats/tokenizer/tokenizer.c formats/tokenizer/tokenizer.h \
	formats/tokenizer/vocabulary.c formats/tokenizer/vocabulary.h \
	formats/tokens.c formats/tokens.h \
	formats/utf8.c formats/utf8.h

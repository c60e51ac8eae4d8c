pkginclude_HEADERS += include/shardweave/data.h include/shardweave/hub.h include/shardweave/mirror.h \
	include/shardweave/tokenizer.h
libcore_la_SOURCES += \
	formats/batches.c \
	formats/budget.c formats/budget.h \
	formats/bytes.c formats/bytes.h \
	formats/cache_folder.c formats/cache_folder.h \
	formats/config.c formats/config.h \
	formats/dataset.c formats/dataset.h \
	formats/draft.c \
	formats/file.c formats/file.h \
	formats/items.c \
	formats/json.c formats/json.h formats/json_memory.c \
	formats/meter.h \
	formats/model_folder.c formats/model_folder.h \
	formats/ranks.c formats/ranks.h \
	formats/safetensors.h formats/safetensors_read.c formats/safetensors_write.c \
	formats/shuffle.c formats/shuffle.h \
	formats/tokens.c formats/tokens.h \
	formats/utf8.c formats/utf8.h

include formats/chat/local.mk
include formats/files/local.mk
include formats/hub/local.mk
include formats/mirror/local.mk
include formats/outputs/local.mk
include formats/text/local.mk
include formats/tokenizer/local.mk

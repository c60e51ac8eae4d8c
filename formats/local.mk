pkginclude_HEADERS += include/shardweave/data.h include/shardweave/hub.h include/shardweave/mirror.h \
	include/shardweave/tokenizer.h
libcore_la_SOURCES += \
	formats/budget.c formats/budget.h \
	formats/bytes.c formats/bytes.h \
	formats/cache_folder.c formats/cache_folder.h \
	formats/draft.c \
	formats/file.c formats/file.h \
	formats/json.c formats/json.h \
	formats/json_memory.c \
	formats/meter.h \
	formats/ranks.c formats/ranks.h \
	formats/safetensors.h \
	formats/safetensors_read.c \
	formats/safetensors_write.c \
	formats/source.c formats/source.h \
	formats/tokens.c formats/tokens.h \
	formats/unpack.c formats/unpack.h \
	formats/utf8.c formats/utf8.h

include formats/chat/local.mk
include formats/checkpoint/local.mk
include formats/dataset/local.mk
include formats/files/local.mk
include formats/hub/local.mk
include formats/mirror/local.mk
include formats/model/local.mk
include formats/outputs/local.mk
include formats/text/local.mk
include formats/tokenizer/local.mk

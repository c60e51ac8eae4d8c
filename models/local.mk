pkginclude_HEADERS += include/shardweave/generate.h include/shardweave/model.h
libcore_la_SOURCES += \
	models/adapt.c \
	models/adapter.c models/adapter.h models/adapter_config.c models/adapter_save.c \
	models/companions.c models/companions.h \
	models/export.c \
	models/family.c models/family.h \
	models/generate.c \
	models/gpt2.c \
	models/kv_cache.c models/kv_cache.h \
	models/llama.c \
	models/load.c \
	models/locate.c \
	models/lora.c models/lora.h models/lora_merge.c \
	models/model.c models/model.h \
	models/net.c models/net.h \
	models/originals.c models/originals.h \
	models/sample.c models/sample.h \
	models/save.c \
	models/source.h \
	models/staging.c models/staging.h \
	models/vectors.h \
	models/weights.c models/weights.h

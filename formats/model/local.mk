libcore_la_SOURCES += \
	formats/model/config.c formats/model/config.h \
	formats/model/model_folder.c formats/model/model_folder.h

libcore_la_SOURCES += \
	formats/dataset/batches.c \
	formats/dataset/data_files.c formats/dataset/data_files.h \
	formats/dataset/dataset.c formats/dataset/dataset.h \
	formats/dataset/items.c \
	formats/dataset/shuffle.c formats/dataset/shuffle.h

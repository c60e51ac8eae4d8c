libcore_la_SOURCES += \
	formats/tokenizer/bpe.c formats/tokenizer/bpe.h \
	formats/tokenizer/decode.c formats/tokenizer/encode.c \
	formats/tokenizer/merge_files.c formats/tokenizer/offsets.c \
	formats/tokenizer/pattern.c formats/tokenizer/pattern.h \
	formats/tokenizer/read_model.c formats/tokenizer/read_steps.c \
	formats/tokenizer/tokenizer.c formats/tokenizer/tokenizer.h \
	formats/tokenizer/vocabulary.c formats/tokenizer/vocabulary.h

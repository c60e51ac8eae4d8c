libcore_la_SOURCES += \
	formats/files/columns.c formats/files/columns.h \
	formats/files/duckdb.c formats/files/duckdb.h \
	formats/files/folder.c formats/files/folder.h \
	formats/files/header.c formats/files/header.h \
	formats/files/json_records.c \
	formats/files/kind.c formats/files/kind.h \
	formats/files/parquet_records.c \
	formats/files/prose.c formats/files/prose.h \
	formats/files/readers.h \
	formats/files/records.c formats/files/records.h \
	formats/files/rows.c formats/files/rows.h \
	formats/files/table_records.c

/* The part of DuckDB's C interface that reads Parquet. The library is loaded when a file needs it, and these
 * declarations stand in for its header, so that the build needs neither. */
#ifndef SW_FORMATS_FILES_DUCKDB_H
#define SW_FORMATS_FILES_DUCKDB_H

#include "formats/bytes.h"

/* duckdb_result. Only the library reads its fields. */
typedef struct sw_duckdb_result {
    uint64_t counts[3];
    void *pointers[3];
} sw_duckdb_result;

/* Each is the function duckdb_NAME. A void pointer is one of DuckDB's handles, and an int is 0 on success. */
typedef struct sw_duckdb {
    int (*create_config)(void **config);
    int (*set_config)(void *config, const char *name, const char *value);
    void (*destroy_config)(void **config);
    int (*open_ext)(const char *path, void **database, void *config, char **error);
    void (*close)(void **database);
    int (*connect)(void *database, void **connection);
    void (*disconnect)(void **connection);
    void (*free)(void *memory);

    int (*prepare)(void *connection, const char *query, void **statement);
    const char *(*prepare_error)(void *statement);
    void (*destroy_prepare)(void **statement);
    int (*execute_prepared_streaming)(void *statement, sw_duckdb_result *result);
    const char *(*result_error)(sw_duckdb_result *result);
    void (*destroy_result)(sw_duckdb_result *result);

    void *(*fetch_chunk)(sw_duckdb_result result);
    void (*destroy_data_chunk)(void **chunk);
    uint64_t (*data_chunk_get_size)(void *chunk);
    void *(*data_chunk_get_vector)(void *chunk, uint64_t column);
    void *(*vector_get_data)(void *vector);
} sw_duckdb;

/* A database in memory, which runs on the calling thread and loads no extensions. A zeroed one is closed. */
typedef struct sw_database {
    sw_duckdb api;
    void *database, *connection;
} sw_database;

/* Loads the library, or says how to get it. Close the database whatever the result. */
sw_status sw_database_open(sw_database *database);
void sw_database_close(sw_database *database);

typedef sw_status sw_string_visitor(void *state, sw_string_view string);

/* Runs a query for one column of strings, none of them NULL, and visits them as they are produced. `visit` is
 * NULL for a statement without a result. */
sw_status sw_database_query(const sw_database *database, const char *query, sw_string_visitor *visit,
                            void *state);

#endif

#include "formats/files/duckdb.h"

#include <shardweave/context.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"
#include "formats/file.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

/* What becomes resident of the library, and the least that it works in. */
enum { LIBRARY_BYTES = 32 << 20, WORK_BYTES = 8 << 20 };

/* ---- Loading ---- */

#define FUNCTION(name)                                                                                       \
    {                                                                                                        \
        "duckdb_" #name, offsetof(sw_duckdb, name)                                                           \
    }

static sw_status fail_load(const char *reason)
{
    return sw_fail(
        SW_ERR_UNSUPPORTED,
        "Parquet needs DuckDB's C library, release 1.3 or later (%s). Run 'conda install -c conda-forge "
        "libduckdb=1.3' in an active environment, or put the libduckdb.so of one of DuckDB's releases "
        "in a folder on LD_LIBRARY_PATH",
        reason);
}

/* It stays loaded. Conda does not put an environment on the loader's path, so that is tried second. */
static sw_status load(sw_duckdb *api)
{
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
        FUNCTION(create_config),
        FUNCTION(set_config),
        FUNCTION(destroy_config),
        FUNCTION(open_ext),
        FUNCTION(close),
        FUNCTION(connect),
        FUNCTION(disconnect),
        FUNCTION(free),
        FUNCTION(prepare),
        FUNCTION(prepare_error),
        FUNCTION(destroy_prepare),
        FUNCTION(execute_prepared_streaming),
        FUNCTION(result_error),
        FUNCTION(destroy_result),
        FUNCTION(fetch_chunk),
        FUNCTION(destroy_data_chunk),
        FUNCTION(data_chunk_get_size),
        FUNCTION(data_chunk_get_vector),
        FUNCTION(vector_get_data),
    };
    void *library = dlopen("libduckdb.so", RTLD_NOW | RTLD_LOCAL);
    const char *conda = sw_environment_value("CONDA_PREFIX");
    sw_path path;
    if (!library && conda && *conda == '/' && sw_path_join(&path, conda, "lib/libduckdb.so") == SW_OK &&
        sw_path_exists(path.text))
        library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail_load(dlerror());
    for (size_t i = 0; i < SW_COUNT(functions); i++) {
        void *function = dlsym(library, functions[i].name);
        if (!function)
            return fail_load(dlerror());
        memcpy((char *)api + functions[i].offset, &function, sizeof function);
    }
    return SW_OK;
}

/* DuckDB follows its message with lines that quote the query. */
static sw_status fail_duckdb(const char *message)
{
    message = message ? message : "no reason";
    if (strstr(message, "Out of Memory"))
        return sw_fail(SW_ERR_MEMORY,
                       "its rows do not fit the memory budget, as DuckDB reads up to 2,048 of a row group at "
                       "once; write it with smaller row groups or as JSON Lines, or raise SHARDWEAVE_MEMORY");
    return sw_fail(SW_ERR_FORMAT, "DuckDB says: %.*s", (int)sw_min((int64_t)strcspn(message, "\n"), 200),
                   message);
}

sw_status sw_database_open(sw_database *database)
{
    static const char *const settings[][2] = {
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"enable_external_file_cache", "false"}, /* it would keep all that has been read */
        {"temp_directory", ""},
        {"threads", "1"},
    };
    *database = (sw_database){0};
    const sw_duckdb *api = &database->api;
    void *loaded = dlopen("libduckdb.so", RTLD_NOW | RTLD_NOLOAD);
    if (loaded)
        dlclose(loaded);
    SW_TRY(sw_memory_check(loaded ? WORK_BYTES : LIBRARY_BYTES + WORK_BYTES, "DuckDB, which reads Parquet,"));
    int64_t room_bytes = sw_memory_room() - (loaded ? 0 : LIBRARY_BYTES);
    SW_TRY(load(&database->api));

    void *config = NULL;
    char *error = NULL;
    bool failed = api->create_config(&config);
    for (size_t i = 0; i < SW_COUNT(settings) && !failed; i++)
        failed = api->set_config(config, settings[i][0], settings[i][1]);
    failed = failed || api->open_ext(NULL, &database->database, config, &error) ||
             api->connect(database->database, &database->connection);
    sw_status status = failed ? fail_load(error ? error : "it does not start") : SW_OK;
    api->free(error);
    api->destroy_config(&config);
    SW_TRY(status);

    /* DuckDB reads ahead until this is full, but does not count the text of strings. */
    SW_TRY(sw_database_query(database, "SET streaming_buffer_size = '1KB'", NULL, NULL));

    /* Nor does its limit count the copies of a result, which it has counted once while making it. */
    char query[64];
    snprintf(query, sizeof query, "SET memory_limit = '%" PRId64 "B'", room_bytes / 2);
    return sw_database_query(database, query, NULL, NULL);
}

void sw_database_close(sw_database *database)
{
    if (database->connection)
        database->api.disconnect(&database->connection);
    if (database->database)
        database->api.close(&database->database);
}

/* ---- Queries ---- */

/* duckdb_string_t. A string of up to 12 bytes lies in the value itself, after its length. */
typedef struct string_value {
    uint32_t length;
    char prefix[4];
    const char *pointer;
} string_value;

static sw_status visit_chunk(const sw_duckdb *api, void *chunk, sw_string_visitor *visit, void *state)
{
    enum { MOST_INLINE = 12 };
    const string_value *value = api->vector_get_data(api->data_chunk_get_vector(chunk, 0));
    for (uint64_t n = api->data_chunk_get_size(chunk); n > 0; n--, value++) {
        const char *bytes =
            value->length <= MOST_INLINE ? (const char *)value + sizeof value->length : value->pointer;
        SW_TRY(visit(state, (sw_string_view){bytes, value->length}));
    }
    return SW_OK;
}

static sw_status visit_result(const sw_duckdb *api, sw_duckdb_result *result, sw_string_visitor *visit,
                              void *state)
{
    for (void *chunk; (chunk = api->fetch_chunk(*result));) {
        sw_note_progress();
        sw_status status = visit_chunk(api, chunk, visit, state);
        api->destroy_data_chunk(&chunk);
        SW_TRY(status);
    }
    const char *error = api->result_error(result);
    return error ? fail_duckdb(error) : SW_OK;
}

sw_status sw_database_query(const sw_database *database, const char *query, sw_string_visitor *visit,
                            void *state)
{
    const sw_duckdb *api = &database->api;
    void *statement = NULL;
    sw_duckdb_result result = {0};
    sw_status status = SW_OK;
    if (api->prepare(database->connection, query, &statement) != 0)
        status = fail_duckdb(api->prepare_error(statement));
    else if (api->execute_prepared_streaming(statement, &result) != 0)
        status = fail_duckdb(api->result_error(&result));
    else if (visit)
        status = visit_result(api, &result, visit, state);
    api->destroy_result(&result);
    api->destroy_prepare(&statement);
    return status;
}

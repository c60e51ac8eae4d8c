#include "formats/files/kind.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/bytes.h"
#include "formats/files/prose.h"
#include "formats/tokens.h"

#include <strings.h>

/* ---- Names ---- */

static bool has_extension(sw_string_view name, const char *extension)
{
    size_t n = strlen(extension);
    return name.n >= n && strncasecmp(name.at + name.n - n, extension, n) == 0;
}

static sw_string_view without_compression(const char *path)
{
    static const char *const extensions[] = {".gz", ".zst", ".zstd"};
    sw_string_view name = sw_string_view_of(path);
    for (size_t i = 0; i < SW_COUNT(extensions); i++)
        if (has_extension(name, extensions[i]))
            return sw_string_view_part(name, 0, name.n - strlen(extensions[i]));
    return name;
}

sw_data_kind sw_data_kind_by_name(const char *path)
{
    static const struct {
        const char *extension;
        sw_data_kind kind;
    } kinds[] = {
        {".bin", SW_DATA_TOKENS},      {".jsonl", SW_DATA_JSON_LINES}, {".ndjson", SW_DATA_JSON_LINES},
        {".json", SW_DATA_JSON},       {".csv", SW_DATA_CSV},          {".tsv", SW_DATA_TSV},
        {".parquet", SW_DATA_PARQUET},
    };
    sw_string_view name = without_compression(path);
    for (size_t i = 0; i < SW_COUNT(kinds); i++)
        if (has_extension(name, kinds[i].extension))
            return kinds[i].kind;
    return SW_DATA_TEXT;
}

static sw_status parse_format(const char *format, sw_data_kind *kind)
{
    static const char *const words[] = {
        [SW_DATA_TEXT] = "text", [SW_DATA_JSON_LINES] = "jsonl", [SW_DATA_JSON] = "json",
        [SW_DATA_CSV] = "csv",   [SW_DATA_TSV] = "tsv",          [SW_DATA_PARQUET] = "parquet"};
    for (size_t i = SW_DATA_TEXT; i < SW_COUNT(words); i++) {
        *kind = (sw_data_kind)i;
        if (strcasecmp(format, words[i]) == 0)
            return SW_OK;
    }
    return sw_fail(SW_ERR_ARGUMENT,
                   "the format is '%s'; --format must be text, jsonl, json, csv, tsv or parquet", format);
}

/* ---- Contents ---- */

static sw_status refuse_other_formats(const char *path, sw_string_view start)
{
    static const char *const formats[][2] = {
        {"\3757zXZ", "an xz"},
        {"BZh91AY", "a bzip2"},
        {"PK\3\4", "a zip or Excel"},
        {"ARROW1", "an Arrow"},
        {"\xff\xff\xff\xff", "an Arrow"},
        {"\x93NUMPY", "a NumPy"},
        {"%PDF-", "a PDF"},
        {"\xd0\xcf\x11\xe0", "an Excel or Word"},
    };
    sw_string_view name = without_compression(path);
    if (has_extension(name, ".tar") || has_extension(name, ".tgz"))
        return sw_fail(SW_ERR_UNSUPPORTED, "'%s' is a tar archive; unpack it and give its folder", path);
    if (sw_string_view_starts(start, sw_string_view_of("version https://git-lfs.")))
        return sw_fail(SW_ERR_FORMAT, "'%s' is only a Git LFS pointer to the data; run 'git lfs pull'", path);
    for (size_t i = 0; i < SW_COUNT(formats); i++)
        if (sw_string_view_starts(start, sw_string_view_of(formats[i][0])))
            return sw_fail(SW_ERR_UNSUPPORTED,
                           "'%s' is %s file; give its contents as plain text, JSON Lines, CSV or Parquet",
                           path, formats[i][1]);
    return SW_OK;
}

sw_status sw_data_kind_of(const char *path, const sw_read_options *options, sw_data_kind *kind)
{
    sw_data_kind stated = SW_DATA_TEXT;
    if (options && options->format)
        SW_TRY(parse_format(options->format, &stated));

    char start[48] = "";
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    sw_status status = sw_file_read(&file, 0, sw_min(file.bytes, sizeof start), start);
    sw_file_close(&file);
    SW_TRY(status);

    *kind = sw_data_kind_by_name(path);
    if (sw_starts_token_file(start) || memcmp(start, "PAR1\x15", 5) == 0) {
        *kind = sw_starts_token_file(start) ? SW_DATA_TOKENS : SW_DATA_PARQUET;
        return SW_OK;
    }
    if ((*kind == SW_DATA_TOKENS || *kind == SW_DATA_PARQUET) && without_compression(path).n < strlen(path))
        return sw_fail(SW_ERR_UNSUPPORTED, "'%s' is a compressed %s file; unpack it first", path,
                       *kind == SW_DATA_TOKENS ? "token" : "Parquet");
    if (*kind == SW_DATA_TOKENS)
        return SW_OK;
    SW_TRY(refuse_other_formats(path, (sw_string_view){start, sizeof start}));
    if (*kind != SW_DATA_TEXT)
        return SW_OK;
    *kind = stated;
    return options && options->format ? SW_OK : sw_check_prose(path, options);
}

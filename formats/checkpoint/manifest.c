#include "formats/checkpoint/manifest.h"

#include "base/error.h"
#include "formats/ranks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#define FORMAT_NAME "shardweave-checkpoint"

/* Small enough to be still in the cache when it is summed. */
static const int64_t RUN_BYTES = 256 * SW_KIB;

static const int64_t LARGEST_MANIFEST_BYTES = SW_GIB;

uint32_t sw_checksum_extend(uint32_t checksum, const void *data, int64_t bytes)
{
    return (uint32_t)crc32_z(checksum, data, (size_t)bytes);
}

/* How a manifest ends, given the checksum of all before. */
typedef struct seal {
    char text[sizeof "\"crc32\": \"01234567\"\n}\n"];
} seal;

static seal seal_of(uint32_t checksum)
{
    seal made;
    snprintf(made.text, sizeof made.text, "\"crc32\": \"%08" PRIx32 "\"\n}\n", checksum);
    return made;
}

json_t *sw_shape_to_json(sw_shape shape)
{
    json_t *sizes = json_array();
    for (int i = 0; i < shape.n_dims; i++)
        if (json_array_append_new(sizes, json_integer(shape.dims[i])) != 0) {
            json_decref(sizes);
            return NULL;
        }
    return sizes;
}

bool sw_shape_from_json(const json_t *sizes, sw_shape *shape)
{
    if (!json_is_array(sizes) || json_array_size(sizes) > SW_MAX_DIMS)
        return false;
    *shape = (sw_shape){.n_dims = (int)json_array_size(sizes)};
    int64_t n_elements = 1;
    for (int i = 0; i < shape->n_dims; i++) {
        shape->dims[i] = json_integer_value(json_array_get(sizes, (size_t)i));
        if (shape->dims[i] < 1 || !sw_checked_mul(n_elements, shape->dims[i], &n_elements) ||
            n_elements >> 50)
            return false;
    }
    return true;
}

/* ---- Writing ---- */

static bool print_value(const json_t *value, FILE *out)
{
    char *text = sw_json_dump(value, 0);
    bool printed = text && fputs(text, out) >= 0;
    free(text);
    return printed;
}

static bool print_key(const char *key, FILE *out)
{
    json_t *text = json_string(key);
    bool printed = print_value(text, out) && fputs(": ", out) >= 0;
    json_decref(text);
    return printed;
}

/* A line for each parameter, optimizer, file or fact. */
static bool print_field(const char *name, json_t *field, FILE *out)
{
    bool printed = print_key(name, out);
    size_t n = json_is_array(field) ? json_array_size(field) : json_object_size(field);
    if (n == 0)
        return printed && print_value(field, out);
    void *member = json_object_iter(field);
    fputc(member ? '{' : '[', out);
    for (size_t i = 0; printed && i < n; i++, member = json_object_iter_next(field, member)) {
        fputs(i ? ",\n    " : "\n    ", out);
        printed = member ? print_key(json_object_iter_key(member), out) &&
                               print_value(json_object_iter_value(member), out)
                         : print_value(json_array_get(field, i), out);
    }
    return printed && fputs(json_is_array(field) ? "\n  ]" : "\n  }", out) >= 0;
}

static char *print_unsealed(json_t *fields, size_t *bytes)
{
    char *text = NULL;
    FILE *out = open_memstream(&text, bytes);
    if (!out)
        return NULL;
    fprintf(out, "{\n  \"format\": \"" FORMAT_NAME "\",\n  \"version\": %d,\n  ", SW_FORMAT_VERSION);
    bool printed = true;
    const char *name;
    json_t *field;
    json_object_foreach (fields, name, field)
        printed = printed && print_field(name, field, out) && fputs(",\n  ", out) >= 0;
    if (ferror(out) | fclose(out) || !printed) {
        free(text);
        return NULL;
    }
    return text;
}

sw_status sw_manifest_write(json_t *fields, const char *folder)
{
    size_t bytes = 0;
    char *text = print_unsealed(fields, &bytes);
    if (!text)
        return sw_fail_memory("a checkpoint's manifest");
    seal end = seal_of(sw_checksum_extend(0, text, (int64_t)bytes));
    sw_draft draft;
    sw_status status = sw_draft_open(&draft, folder, SW_MANIFEST_FILE);
    if (status == SW_OK)
        status = sw_draft_write(&draft, text, bytes);
    if (status == SW_OK)
        status = sw_draft_write(&draft, end.text, strlen(end.text));
    if (status == SW_OK)
        status = sw_draft_publish(&draft);
    sw_draft_close(&draft);
    free(text);
    return status;
}

sw_status sw_write_summed(sw_draft *draft, int64_t *written, uint32_t *checksums, const void *data,
                          int64_t bytes)
{
    for (const char *at = data; bytes > 0;) {
        int64_t run = sw_min(bytes, RUN_BYTES - *written % RUN_BYTES);
        uint32_t *checksum = &checksums[*written / SW_CHECKSUM_BLOCK_BYTES];
        *checksum = sw_checksum_extend(*checksum, at, run);
        SW_TRY(sw_draft_write(draft, at, (size_t)run));
        at += run;
        bytes -= run;
        *written += run;
    }
    return SW_OK;
}

json_t *sw_list_file(const char *name, int64_t bytes, const uint32_t *checksums)
{
    json_t *listed = json_array();
    bool built = true;
    for (int64_t block = 0; block < sw_n_blocks(bytes); block++)
        built &= json_array_append_new(listed, json_sprintf("%08" PRIx32, checksums[block])) == 0;
    json_t *entry =
        built ? json_pack("{ss,sI,sO}", "name", name, "bytes", (json_int_t)bytes, "crc32", listed) : NULL;
    json_decref(listed);
    return entry;
}

/* ---- Reading ---- */

sw_listed_file sw_listed_file_of(json_t *entry)
{
    sw_listed_file listed = {0};
    json_unpack(entry, "{ss,sI,so}", "name", &listed.name, "bytes", &listed.bytes, "crc32",
                &listed.checksums);
    return listed;
}

static bool is_listed_file(const sw_manifest *manifest, json_t *entry)
{
    sw_listed_file listed = sw_listed_file_of(entry);
    return listed.checksums && *listed.name && !strchr(listed.name, '/') && listed.bytes > 0 &&
           (int64_t)json_array_size(listed.checksums) == sw_ceil_div(listed.bytes, manifest->block_bytes);
}

static bool is_optimizer(json_t *entry)
{
    return json_is_string(json_object_get(entry, "name")) &&
           json_is_object(json_object_get(entry, "options")) &&
           json_is_number(json_object_get(entry, "lr")) &&
           json_number_value(json_object_get(entry, "lr")) >= 0 &&
           json_number_value(json_object_get(entry, "group_lr")) >= 0;
}

static bool is_parameter(const sw_manifest *manifest, json_t *entry)
{
    const json_t *optimizer = json_object_get(entry, "optimizer");
    json_t *contents = json_object_get(entry, "contents"), *sizes;
    sw_shape shape;
    const char *name;
    json_object_foreach (contents, name, sizes)
        if (!sw_shape_from_json(sizes, &shape))
            return false;
    return json_is_object(contents) && sw_shape_from_json(json_object_get(entry, "shape"), &shape) &&
           (!optimizer || (json_is_integer(optimizer) &&
                           json_array_get(manifest->optimizers, (size_t)json_integer_value(optimizer))));
}

/* The first field that is not as the format has it; NULL if all are. */
static const char *faulty_field(const sw_manifest *m)
{
    size_t index;
    const char *name;
    json_t *entry;
    if (m->step < 0 || m->step == INT64_MAX || m->n_not_finite < 0 || m->n_not_finite > m->step)
        return "step";
    if (m->block_bytes < 1)
        return "block_bytes";
    json_array_foreach (m->parts, index, entry)
        if (!is_listed_file(m, entry))
            return "parts";
    if (m->caller && !is_listed_file(m, m->caller))
        return "caller";
    json_array_foreach (m->optimizers, index, entry)
        if (!is_optimizer(entry))
            return "optimizers";
    json_object_foreach (m->parameters, name, entry)
        if (!is_parameter(m, entry))
            return "parameters";
    json_object_foreach (m->facts, name, entry)
        if (!json_is_string(entry))
            return "facts";
    return json_array_size(m->parts) == 0 ? "parts" : NULL;
}

static sw_status take_fields(sw_manifest *m, const char *path)
{
    json_error_t error;
    if (json_unpack_ex(m->root, &error, 0, "{ss,sI,si,si,ss,ss,so,so,so,so,sI,so,s?o}", "time", &m->time,
                       "step", &m->step, "not_finite", &m->n_not_finite, "ranks", &m->n_ranks, "layout",
                       &m->layout, "choice", &m->choice, "facts", &m->facts, "training", &m->training,
                       "optimizers", &m->optimizers, "parameters", &m->parameters, "block_bytes",
                       &m->block_bytes, "parts", &m->parts, "caller", &m->caller) != 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is malformed: %s", path, error.text);
    const char *field = faulty_field(m);
    return field ? sw_fail(SW_ERR_FORMAT, "'%s' is malformed in its field '%s'", path, field) : SW_OK;
}

/* The version comes before the checksum, which a later one may place elsewhere. */
static sw_status parse(sw_manifest *m, const char *path, const char *text, int64_t bytes)
{
    json_error_t error;
    if (!(m->root = json_loadb(text, (size_t)bytes, JSON_REJECT_DUPLICATES, &error)))
        return json_error_code(&error) == json_error_out_of_memory
                   ? sw_fail_memory(path)
                   : sw_fail(SW_ERR_FORMAT, "'%s' is damaged: line %d: %s", path, error.line, error.text);
    json_int_t version = json_integer_value(json_object_get(m->root, "version"));
    if (!sw_json_has(m->root, "format", FORMAT_NAME) || version < 1)
        return sw_fail(SW_ERR_FORMAT, "'%s' is damaged, or not the manifest of a checkpoint", path);
    if (version > SW_FORMAT_VERSION)
        return sw_fail(
            SW_ERR_UNSUPPORTED,
            "'%s' is in version %lld of the checkpoint format, and Shardweave %s reads up to version "
            "%d; use a newer release",
            path, (long long)version, sw_version(), SW_FORMAT_VERSION);
    m->version = (int)version;

    int64_t sealed = sw_max(0, bytes - (int64_t)sizeof(seal) + 1);
    m->checksum = sw_checksum_extend(0, text, sealed);
    if (strcmp(text + sealed, seal_of(m->checksum).text) != 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is damaged: it does not match its checksum", path);
    return take_fields(m, path);
}

static sw_status read_whole(const char *path, int64_t most_bytes, char **text, int64_t *bytes)
{
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    *bytes = file.bytes;
    sw_status status;
    if (*bytes > most_bytes)
        status = sw_fail(SW_ERR_FORMAT, "'%s' is damaged: it has %" PRId64 " bytes", path, *bytes);
    else if (!(*text = calloc((size_t)*bytes + 1, 1)))
        status = sw_fail_memory(path);
    else
        status = sw_file_read(&file, 0, *bytes, *text);
    sw_file_close(&file);
    return status;
}

static char *volatile abandoned; /* MPI may yet write there, so it stays until the process ends */

/* Collective. Rank 0 reads a file for all. Free the text, which ends with a zero, even after a failure. */
static sw_status share_file(sw_context *context, const char *path, int64_t most_bytes, char **text,
                            int64_t *bytes)
{
    bool reads = sw_ranks_own(context) == 0;
    SW_TRY(sw_ranks_agree(context, reads ? read_whole(path, most_bytes, text, bytes) : SW_OK));
    SW_TRY(sw_ranks_broadcast(context, bytes, sizeof *bytes));
    if (!reads)
        *text = calloc((size_t)*bytes + 1, 1);
    SW_TRY(sw_ranks_agree(context, *text ? SW_OK : sw_fail_memory(path)));
    sw_status status = sw_ranks_broadcast(context, *text, (size_t)*bytes);
    if (status != SW_OK) {
        abandoned = *text;
        *text = NULL;
    }
    return status;
}

sw_status sw_manifest_read(sw_context *context, sw_manifest *manifest, const char *folder)
{
    *manifest = (sw_manifest){0};
    sw_path path;
    SW_TRY(sw_ranks_agree(context, sw_path_join(&path, folder, SW_MANIFEST_FILE)));
    char *text = NULL;
    int64_t bytes = 0;
    sw_status status = share_file(context, path.text, LARGEST_MANIFEST_BYTES, &text, &bytes);
    if (status == SW_OK && text)
        status = sw_ranks_agree(context, parse(manifest, path.text, text, bytes));
    free(text);
    return status;
}

void sw_manifest_close(sw_manifest *manifest)
{
    json_decref(manifest->root);
    *manifest = (sw_manifest){0};
}

bool sw_manifest_has(const sw_manifest *manifest, const char *parameter, const char *content, sw_shape *shape)
{
    const json_t *contents = json_object_get(json_object_get(manifest->parameters, parameter), "contents");
    return sw_shape_from_json(json_object_get(contents, content), shape);
}

sw_listed_file sw_manifest_part(const sw_manifest *manifest, size_t index)
{
    return sw_listed_file_of(json_array_get(manifest->parts, index));
}

int64_t sw_manifest_n_blocks(const sw_manifest *manifest, size_t part)
{
    return (int64_t)json_array_size(json_object_get(json_array_get(manifest->parts, part), "crc32"));
}

sw_range sw_manifest_partition_blocks(const sw_manifest *manifest, int n_readers, int reader)
{
    size_t n_parts = json_array_size(manifest->parts);
    sw_range own_part = {0};
    int64_t n_blocks = 0;
    for (size_t i = 0; i < n_parts; n_blocks += sw_manifest_n_blocks(manifest, i++))
        if (i == (size_t)reader)
            own_part = (sw_range){n_blocks, n_blocks + sw_manifest_n_blocks(manifest, i)};
    return n_parts == (size_t)n_readers ? own_part : sw_part(n_blocks, n_readers, reader);
}

size_t sw_manifest_optimizer_of(const sw_manifest *manifest, const char *parameter)
{
    const json_t *index = json_object_get(json_object_get(manifest->parameters, parameter), "optimizer");
    return index ? (size_t)json_integer_value(index) : SIZE_MAX;
}

static sw_status check_block(const sw_file *file, sw_range span, const json_t *listed, char *run)
{
    uint32_t checksum = 0;
    for (int64_t at = span.begin; at < span.end; at += RUN_BYTES) {
        int64_t bytes = sw_min(RUN_BYTES, span.end - at);
        SW_TRY(sw_file_read(file, at, bytes, run));
        checksum = sw_checksum_extend(checksum, run, bytes);
    }
    char found[sizeof "01234567"];
    snprintf(found, sizeof found, "%08" PRIx32, checksum);
    if (strcmp(found, sw_json_text(listed).at) != 0)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' is damaged: bytes %" PRId64 " to %" PRId64 " do not match their checksum",
                       file->path, span.begin, span.end - 1);
    return SW_OK;
}

sw_status sw_listed_file_check(const sw_manifest *manifest, const char *folder, sw_listed_file listed,
                               sw_range blocks)
{
    sw_path path;
    sw_file file;
    SW_TRY(sw_path_join(&path, folder, listed.name));
    SW_TRY(sw_file_open(&file, path.text));
    char *run = malloc((size_t)RUN_BYTES);
    sw_status status = run ? SW_OK : sw_fail_memory("checking a checkpoint");
    if (file.bytes != listed.bytes)
        status = sw_fail(SW_ERR_FORMAT, "'%s' is %s: it has %" PRId64 " bytes, and should have %lld",
                         path.text, file.bytes < listed.bytes ? "cut short" : "too long", file.bytes,
                         (long long)listed.bytes);
    for (int64_t block = blocks.begin; run && status == SW_OK && block < blocks.end; block++) {
        int64_t begin = block * manifest->block_bytes;
        status =
            check_block(&file, (sw_range){begin, begin + sw_min(manifest->block_bytes, file.bytes - begin)},
                        json_array_get(listed.checksums, (size_t)block), run);
    }
    free(run);
    sw_file_close(&file);
    return status;
}

sw_status sw_listed_file_read(sw_context *context, const sw_manifest *manifest, const char *folder,
                              sw_listed_file listed, char **text)
{
    sw_path path;
    sw_status status = sw_path_join(&path, folder, listed.name);
    if (status == SW_OK && sw_ranks_own(context) == 0)
        status = sw_listed_file_check(manifest, folder, listed,
                                      (sw_range){0, (int64_t)json_array_size(listed.checksums)});
    SW_TRY(sw_ranks_agree(context, status));
    int64_t bytes = 0;
    SW_TRY(share_file(context, path.text, listed.bytes, text, &bytes));
    return bytes == listed.bytes ? SW_OK : sw_fail(SW_ERR_IO, "'%s' changed while it was in use", path.text);
}

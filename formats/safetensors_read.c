#include "formats/safetensors.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/json.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000, /* the format's own limit */
    MAX_OPEN_FILES = 64,
};

/* ---- Element types ---- */

static void widen_f32(const void *stored, int64_t count, float *out)
{
    memcpy(out, stored, (size_t)count * sizeof *out);
}

static void widen_bf16(const void *stored, int64_t count, float *out)
{
    const uint16_t *halves = stored;
    for (int64_t i = 0; i < count; i++)
        out[i] = sw_bf16_to_float(halves[i]);
}

static void widen_f16(const void *stored, int64_t count, float *out)
{
    const uint16_t *halves = stored;
    for (int64_t i = 0; i < count; i++) {
        uint32_t exponent = halves[i] >> 10 & 0x1fU, fraction = halves[i] & 0x3ffU;
        uint32_t bits = (exponent == 0x1f ? 0xffU : exponent + 127 - 15) << 23 | fraction << 13;
        float magnitude;
        memcpy(&magnitude, &bits, sizeof magnitude);
        if (exponent == 0)
            magnitude = (float)fraction * 0x1p-24F;
        out[i] = halves[i] & 0x8000U ? -magnitude : magnitude;
    }
}

/* Types that are never read are listed too: a file is checked whole, and may hold masks or counters. */
static const sw_stored_type types[] = {
    {"F32", 32, widen_f32}, {"F16", 16, widen_f16},   {"BF16", 16, widen_bf16}, {"F64", 64, NULL},
    {"BOOL", 8, NULL},      {"U8", 8, NULL},          {"I8", 8, NULL},          {"U16", 16, NULL},
    {"I16", 16, NULL},      {"U32", 32, NULL},        {"I32", 32, NULL},        {"U64", 64, NULL},
    {"I64", 64, NULL},      {"C64", 64, NULL},        {"F8_E4M3", 8, NULL},     {"F8_E5M2", 8, NULL},
    {"F8_E8M0", 8, NULL},   {"F8_E4M3FNUZ", 8, NULL}, {"F8_E5M2FNUZ", 8, NULL}, {"F6_E2M3", 6, NULL},
    {"F6_E3M2", 6, NULL},   {"F4", 4, NULL},
};

static const sw_stored_type *find_type(const char *name)
{
    for (size_t i = 0; name && i < SW_COUNT(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    return NULL;
}

/* ---- One file's header ---- */

static sw_status read_header_length(const sw_file *file, int64_t *length)
{
    static const char lfs_pointer[] = "version https://git-lfs";
    char start[sizeof lfs_pointer] = "";
    SW_TRY(sw_file_read(file, 0, sw_min(file->bytes, sizeof start - 1), start));
    if (strcmp(start, lfs_pointer) == 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is a Git LFS pointer, not the weights; run 'git lfs pull'",
                       file->path);
    if (file->bytes < LENGTH_BYTES)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' is cut short: it has %" PRId64 " bytes; copy or download it again", file->path,
                       file->bytes);

    uint64_t claimed;
    memcpy(&claimed, start, sizeof claimed);
    if (claimed > MAX_HEADER_BYTES)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' is not a safetensors file: its header claims %" PRIu64
                       " bytes, and the limit is %d",
                       file->path, claimed, MAX_HEADER_BYTES);
    *length = (int64_t)claimed;
    if (*length > file->bytes - LENGTH_BYTES)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' is cut short: it has %" PRId64 " bytes, and its header alone takes %" PRId64
                       "; copy or download it again",
                       file->path, file->bytes, LENGTH_BYTES + *length);
    return SW_OK;
}

static sw_status parse_header(const sw_file *file, sw_bytes *text, json_t **header)
{
    json_error_t error;
    sw_budget_start();
    SW_TRY(SW_RESERVE(*text, text->n + 1, "its header"));
    SW_TRY(sw_file_read(file, LENGTH_BYTES, (int64_t)text->n, text->at));
    SW_TRY(sw_json_load_bytes(SW_STRING_VIEW(*text), JSON_REJECT_DUPLICATES, header, &error));
    if (!json_is_object(*header))
        return sw_fail(SW_ERR_FORMAT, "'%s' is not a safetensors file: its header is no JSON object: %s",
                       file->path, *header ? "it is an array" : error.text);
    return SW_OK;
}

static sw_status read_header(const sw_file *file, int64_t length, json_t **header)
{
    sw_bytes text = {.n = (size_t)length};
    sw_status status = parse_header(file, &text, header);
    free(text.at);
    return status == SW_ERR_MEMORY ? sw_fail(status, "'%s': %s", file->path, sw_last_error()) : status;
}

static bool parse_size(const json_t *value, int64_t *size)
{
    *size = json_integer_value(value);
    return json_is_integer(value) && *size >= 0;
}

static bool parse_shape(const json_t *shape, sw_stored_tensor *tensor)
{
    if (!json_is_array(shape) || json_array_size(shape) > SW_MAX_DIMS)
        return false;
    tensor->shape.n_dims = (int)json_array_size(shape);
    tensor->n_elements = 1;
    for (size_t i = 0; i < json_array_size(shape); i++)
        if (!parse_size(json_array_get(shape, i), &tensor->shape.dims[i]) ||
            !sw_checked_mul(tensor->n_elements, tensor->shape.dims[i], &tensor->n_elements))
            return false;
    return true;
}

/* The message continues a sentence that names the file and the tensor. */
static sw_status parse_entry(const json_t *entry, int64_t data_start, sw_stored_tensor *tensor)
{
    const json_t *dtype = json_object_get(entry, "dtype"), *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");

    tensor->type = find_type(json_string_value(dtype));
    if (!tensor->type)
        return sw_fail(SW_ERR_FORMAT, "dtype is %s, which is no type of the format",
                       sw_json_quote(dtype).text);
    int64_t bits, begin, end;
    if (!parse_shape(shape, tensor) || !sw_checked_mul(tensor->n_elements, tensor->type->bits, &bits))
        return sw_fail(SW_ERR_FORMAT, "shape is %s, not a list of at most %d sizes whose product fits a file",
                       sw_json_quote(shape).text, SW_MAX_DIMS);
    if (json_array_size(offsets) != 2 || !parse_size(json_array_get(offsets, 0), &begin) ||
        !parse_size(json_array_get(offsets, 1), &end) || end < begin || end > INT64_MAX - data_start)
        return sw_fail(SW_ERR_FORMAT, "data_offsets is %s, not [begin, end]", sw_json_quote(offsets).text);

    tensor->offset = data_start + begin;
    tensor->bytes = end - begin;
    if (bits % 8 != 0 || bits / 8 != tensor->bytes)
        return sw_fail(SW_ERR_FORMAT,
                       "shape %s of %s takes %" PRId64 " bytes, but data_offsets give it %" PRId64,
                       sw_json_quote(shape).text, tensor->type->name, sw_ceil_div(bits, 8), tensor->bytes);
    return SW_OK;
}

static sw_status add_entries(sw_safetensors *set, json_t *header, int64_t data_start)
{
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        sw_stored_tensor tensor = {.file = set->files.n - 1};
        if (parse_entry(entry, data_start, &tensor) != SW_OK)
            return sw_fail(SW_ERR_FORMAT, "'%s' is damaged: tensor '%.200s': %s",
                           sw_safetensors_path(set, &tensor), name, sw_last_error());
        SW_TRY(sw_budget_take(strlen(name) + 2 * sizeof tensor, "the list of the model's tensors"));
        tensor.name = strdup(name);
        if (!tensor.name || !SW_PUSH(set->tensors, tensor)) {
            free(tensor.name);
            return sw_fail_memory("a safetensors header");
        }
    }
    return SW_OK;
}

static int by_offset(const void *a, const void *b)
{
    const sw_stored_tensor *x = a, *y = b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->bytes > y->bytes) - (x->bytes < y->bytes);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const sw_stored_tensor *)a)->name, ((const sw_stored_tensor *)b)->name);
}

static void sort_tensors(sw_safetensors *set, size_t first, int (*compare)(const void *, const void *))
{
    if (first < set->tensors.n)
        qsort(set->tensors.at + first, set->tensors.n - first, sizeof *set->tensors.at, compare);
}

/* The file's tensors, which are those from `first` on, must cover its data exactly once. */
static sw_status check_coverage(sw_safetensors *set, size_t first, const sw_file *file, int64_t data_start)
{
    sort_tensors(set, first, by_offset);
    int64_t end = data_start;
    for (size_t i = first; i < set->tensors.n; i++) {
        const sw_stored_tensor *tensor = &set->tensors.at[i];
        if (tensor->offset < end)
            return sw_fail(SW_ERR_FORMAT, "'%s' is damaged: tensors '%.200s' and '%.200s' overlap",
                           file->path, tensor[-1].name, tensor->name);
        if (tensor->offset > end)
            return sw_fail(SW_ERR_FORMAT, "'%s' is damaged: a gap of %" PRId64 " bytes comes before '%.200s'",
                           file->path, tensor->offset - end, tensor->name);
        end += tensor->bytes;
    }
    if (end != file->bytes)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' %s: it has %" PRId64 " bytes, and its header describes %" PRId64
                       "; copy or download it again",
                       file->path, end > file->bytes ? "is cut short" : "has trailing bytes", file->bytes,
                       end);
    return SW_OK;
}

static sw_status check_names_differ(sw_safetensors *set)
{
    sort_tensors(set, 0, by_name);
    for (size_t i = 1; i < set->tensors.n; i++) {
        const sw_stored_tensor *a = &set->tensors.at[i - 1], *b = a + 1;
        if (by_name(a, b) == 0)
            return sw_fail(SW_ERR_FORMAT, "tensor '%.200s' is in both '%s' and '%s'", a->name,
                           sw_safetensors_path(set, a), sw_safetensors_path(set, b));
    }
    return SW_OK;
}

sw_status sw_safetensors_add_file(sw_safetensors *set, const char *path)
{
    if (!SW_PUSH(set->files, (sw_file){0}))
        return sw_fail_memory("a list of files");
    sw_file *file = &set->files.at[set->files.n - 1];
    int64_t length = 0;
    SW_TRY(sw_file_open(file, path));
    SW_TRY(read_header_length(file, &length));

    size_t first = set->tensors.n;
    json_t *header = NULL;
    sw_status status = read_header(file, length, &header);
    if (status == SW_OK)
        status = add_entries(set, header, LENGTH_BYTES + length);
    json_decref(header);
    SW_TRY(status);

    SW_TRY(check_coverage(set, first, file, LENGTH_BYTES + length));
    if (set->files.n > MAX_OPEN_FILES)
        sw_file_park(file);
    return check_names_differ(set);
}

/* ---- An index of several files ---- */

static bool has_file(const sw_safetensors *set, const char *path)
{
    for (size_t i = 0; i < set->files.n; i++)
        if (strcmp(set->files.at[i].path, path) == 0)
            return true;
    return false;
}

static sw_status add_listed_files(sw_safetensors *set, const char *folder, const char *index, json_t *map)
{
    if (json_object_size(map) == 0)
        return sw_fail(SW_ERR_FORMAT, "'%s': weight_map is %s; it must name each tensor's file", index,
                       sw_json_quote(map).text);
    const char *name;
    json_t *value;
    json_object_foreach (map, name, value) {
        const char *file_name = json_string_value(value);
        if (!file_name || !*file_name || strpbrk(file_name, "/\\"))
            return sw_fail(SW_ERR_FORMAT,
                           "'%s': the file of '%.200s' is %s; it must be a plain name, not a path", index,
                           name, sw_json_quote(value).text);
        sw_path path;
        SW_TRY(sw_path_join(&path, folder, file_name));
        if (!has_file(set, path.text))
            SW_TRY(sw_safetensors_add_file(set, path.text));
        const sw_stored_tensor *tensor = sw_safetensors_find(set, name);
        if (!tensor || strcmp(sw_safetensors_path(set, tensor), path.text) != 0)
            return sw_fail(SW_ERR_FORMAT, "'%s' says that tensor '%.200s' is in '%s', but it is not", index,
                           name, file_name);
    }
    return SW_OK;
}

sw_status sw_safetensors_add_index(sw_safetensors *set, const char *folder, const char *index_name)
{
    sw_path path;
    json_t *index;
    SW_TRY(sw_path_join(&path, folder, index_name));
    SW_TRY(sw_json_load(path.text, &index));
    sw_status status = add_listed_files(set, folder, path.text, json_object_get(index, "weight_map"));
    json_decref(index);
    return status;
}

/* ---- Using the set ---- */

void sw_safetensors_close(sw_safetensors *set)
{
    SW_EACH (file, set->files)
        sw_file_close(file);
    SW_EACH (tensor, set->tensors)
        free(tensor->name);
    free(set->files.at);
    free(set->tensors.at);
    *set = (sw_safetensors){0};
}

static int name_against_tensor(const void *name, const void *tensor)
{
    return strcmp(name, ((const sw_stored_tensor *)tensor)->name);
}

const sw_stored_tensor *sw_safetensors_find(const sw_safetensors *set, const char *name)
{
    if (set->tensors.n == 0)
        return NULL;
    return bsearch(name, set->tensors.at, set->tensors.n, sizeof *set->tensors.at, name_against_tensor);
}

const char *sw_safetensors_path(const sw_safetensors *set, const sw_stored_tensor *tensor)
{
    return set->files.at[tensor->file].path;
}

sw_status sw_safetensors_read(const sw_safetensors *set, const sw_stored_tensor *tensor, int64_t first,
                              int64_t count, float *out)
{
    const sw_file *file = &set->files.at[tensor->file];
    if (!tensor->type->widen)
        return sw_fail(SW_ERR_UNSUPPORTED, "'%s': tensor '%.200s' is %s; weights must be F32, F16 or BF16",
                       file->path, tensor->name, tensor->type->name);
    if (first < 0 || count < 0 || count > tensor->n_elements - first)
        return sw_fail(SW_ERR_ARGUMENT,
                       "'%s': tensor '%.200s' has %" PRId64 " elements, not %" PRId64 " from %" PRId64,
                       file->path, tensor->name, tensor->n_elements, count, first);

    uint16_t stored[32 * SW_KIB];
    int64_t width = tensor->type->bits / 8, run = (int64_t)sizeof stored / width;
    for (int64_t done = 0; done < count; done += run) {
        int64_t n = sw_min(run, count - done);
        SW_TRY(sw_file_read(file, tensor->offset + (first + done) * width, n * width, stored));
        tensor->type->widen(stored, n, out + done);
    }
    return SW_OK;
}

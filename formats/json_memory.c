/* The memory that Jansson takes. Its allocator belongs to the whole program, so this is worked out
 * beforehand. */
#include "formats/json.h"

#include "base/error.h"
#include "base/numbers.h"

/* With malloc's overhead, and with the old and the new table of a container that is growing. */
enum {
    OBJECT_BYTES = 232,
    ARRAY_BYTES = 136,
    STRING_BYTES = 80, /* besides its text; the same for a key */
    NUMBER_BYTES = 32,
    BUCKET_BYTES = 48, /* for each key */
    SLOT_BYTES = 24,   /* for each element */
};

size_t sw_json_string_bytes(sw_string_view text, size_t at)
{
    size_t end = at + 1;
    while (end < text.n && text.at[end] != '"')
        end += text.at[end] == '\\' ? 2 : 1;
    return (end < text.n ? end + 1 : text.n) - at;
}

static size_t bytes_to_parse(sw_string_view text)
{
    size_t bytes = 0, longest = 0, last_string = 0, word = 0;
    for (size_t at = 0, n; at < text.n; at += n) {
        char byte = text.at[at];
        n = byte == '"' ? sw_json_string_bytes(text, at) : 1;
        bool is_in_word = false;
        if (byte == '"')
            bytes += STRING_BYTES + (last_string = n);
        else if (byte == ':') /* a key is held twice for a moment */
            bytes += BUCKET_BYTES + (last_string == longest ? last_string : 0);
        else if (byte == ',')
            bytes += SLOT_BYTES;
        else if (byte == '{' || byte == '[')
            bytes += byte == '{' ? OBJECT_BYTES : ARRAY_BYTES;
        else
            is_in_word = byte > ' ' && byte != '}' && byte != ']';
        bytes += is_in_word && word == 0 ? NUMBER_BYTES : 0;
        word = is_in_word ? word + 1 : 0;
        longest = (size_t)sw_max((int64_t)longest, (int64_t)(is_in_word ? word : n));
    }

    /* The lexer copies each token into a buffer that doubles, and malloc may keep the smaller ones. */
    return bytes + longest + (size_t)sw_min(2 * (int64_t)longest, 64 * SW_MIB);
}

sw_status sw_json_load_bytes(sw_string_view text, size_t jansson_flags, json_t **value, json_error_t *error)
{
    *value = NULL;
    SW_TRY(sw_budget_take(bytes_to_parse(text), "the JSON text"));
    *value = json_loadb(text.at, text.n, jansson_flags, error);
    return !*value && json_error_code(error) == json_error_out_of_memory ? sw_fail_memory("JSON") : SW_OK;
}

size_t sw_json_weight(const json_t *value)
{
    if (json_is_string(value))
        return STRING_BYTES + json_string_length(value);
    size_t bytes = json_is_object(value) ? OBJECT_BYTES : json_is_array(value) ? ARRAY_BYTES : NUMBER_BYTES;
    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += SLOT_BYTES + sw_json_weight(json_array_get(value, i));
    const char *key;
    json_t *field;
    json_object_foreach ((json_t *)value, key, field)
        bytes += BUCKET_BYTES + STRING_BYTES + strlen(key) + sw_json_weight(field);
    return bytes;
}

sw_status sw_json_copy(const json_t *value, json_t **copy)
{
    *copy = NULL;
    SW_TRY(sw_budget_take(sw_json_weight(value), "the record"));
    *copy = json_deep_copy(value);
    return *copy ? SW_OK : sw_fail_memory("a record");
}

#include "formats/files/columns.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/utf8.h"

#include <strings.h>

static bool is_padding(int32_t code)
{
    return sw_is_white_space(code) || code == 0xfeff || code == 0x200b;
}

sw_string_view sw_cell_trimmed(sw_string_view cell)
{
    cell = sw_string_view_part(cell, sw_utf8_leading(cell, is_padding), cell.n);
    return sw_string_view_part(cell, 0, cell.n - sw_utf8_trailing(cell, is_padding));
}

static bool is_named(sw_string_view trimmed, const char *name)
{
    return strlen(name) == trimmed.n && strncasecmp(trimmed.at, name, trimmed.n) == 0;
}

/* An exact match comes first, since the user may name two columns that differ only in case. */
static const char *users_name(sw_string_view trimmed, const sw_read_options *options)
{
    const char *found = NULL;
    for (size_t i = 0; options && i < options->n_names; i++)
        if (is_named(trimmed, options->names[i]) &&
            (!found || sw_string_view_equals(trimmed, sw_string_view_of(options->names[i]))))
            found = options->names[i];
    return found;
}

sw_column_use sw_column_use_of(sw_string_view name, const sw_read_options *options)
{
    static const struct {
        const char *name;
        sw_column_use use;
    } usual[] = {
        {"text", SW_COLUMN_WHOLE},
        {"messages", SW_COLUMN_WHOLE},
        {"conversations", SW_COLUMN_WHOLE},
        {"prompt", SW_COLUMN_PART},
        {"completion", SW_COLUMN_PART},
        {"chosen", SW_COLUMN_PART},
        {"rejected", SW_COLUMN_PART},
        {"instruction", SW_COLUMN_PART},
        {"output", SW_COLUMN_PART},
        {"response", SW_COLUMN_PART},
        {"input", SW_COLUMN_OPTIONAL},
        {"context", SW_COLUMN_OPTIONAL},
        {"system", SW_COLUMN_OPTIONAL},
        {"tools", SW_COLUMN_OPTIONAL},
        {"chat_template_kwargs", SW_COLUMN_OPTIONAL},
    };
    name = sw_cell_trimmed(name);
    if (users_name(name, options))
        return SW_COLUMN_WHOLE;
    for (size_t i = 0; i < SW_COUNT(usual); i++)
        if (is_named(name, usual[i].name))
            return usual[i].use;
    return SW_COLUMN_UNKNOWN;
}

sw_status sw_column_append_key(sw_bytes *key, sw_string_view name, const sw_read_options *options)
{
    name = sw_cell_trimmed(name);
    const char *users = users_name(name, options);
    size_t start = key->n;
    SW_TRY(sw_bytes_append(key, users ? sw_string_view_of(users) : name));
    for (size_t i = start; !users && i < key->n; i++)
        if (key->at[i] >= 'A' && key->at[i] <= 'Z')
            key->at[i] += 'a' - 'A';
    return SW_OK;
}

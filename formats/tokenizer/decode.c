/* Ids to text, and the "decoder" of tokenizer.json. */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"

#include <ctype.h>
#include <stdlib.h>

static sw_status set_space(sw_decoder *decoder, const json_t *part, const char *field, const json_t *space)
{
    if (sw_json_text(space).n == 0 || decoder->space.n > 0)
        return sw_tokenizer_refuse("decoder", part, field, "one text that stands for a space");
    return sw_bytes_append(&decoder->space, sw_json_text(space));
}

static sw_status read_decoder(sw_tokenizer *tokenizer, const json_t *part)
{
    sw_decoder *decoder = &tokenizer->decoder;
    if (sw_json_has(part, "type", "ByteLevel")) {
        decoder->byte_level = true;
    } else if (sw_json_has(part, "type", "ByteFallback")) {
        decoder->byte_fallback = true;
    } else if (sw_json_has(part, "type", "Metaspace")) {
        decoder->strips_space = !sw_json_has(part, "prepend_scheme", "never") &&
                                !json_is_false(json_object_get(part, "add_prefix_space"));
        return set_space(decoder, part, "replacement", json_object_get(part, "replacement"));
    } else if (sw_json_has(part, "type", "Replace")) {
        if (!sw_json_has(part, "content", " "))
            return sw_tokenizer_refuse("decoder", part, "content", "a space");
        return set_space(decoder, part, "pattern",
                         json_object_get(json_object_get(part, "pattern"), "String"));
    } else if (sw_json_has(part, "type", "Strip")) {
        json_int_t start = json_integer_value(json_object_get(part, "start"));
        if (!sw_json_has(part, "content", " ") || start > 1 ||
            json_integer_value(json_object_get(part, "stop")))
            return sw_tokenizer_refuse("decoder", part, "type", "a Strip of one leading space");
        decoder->strips_space = start == 1;
    } else if (!sw_json_has(part, "type", "Fuse")) {
        return sw_tokenizer_refuse("decoder", part, "type",
                                   "ByteLevel, ByteFallback, Metaspace, Replace, Fuse or Strip");
    }
    return SW_OK;
}

sw_status sw_tokenizer_read_decoder(sw_tokenizer *tokenizer, const json_t *root)
{
    const json_t *decoder = sw_json_field(root, "decoder");
    tokenizer->decoder.byte_level = !decoder && tokenizer->bpe.byte_level;
    return sw_tokenizer_read_parts(tokenizer, decoder, "decoders", read_decoder);
}

/* ---- Decoding ---- */

/* Such as <0x0A>. */
static bool spells_byte(sw_string_view spelling)
{
    return spelling.n == 6 && sw_string_view_starts(spelling, sw_string_view_of("<0x")) &&
           isxdigit((unsigned char)spelling.at[3]) && isxdigit((unsigned char)spelling.at[4]) &&
           spelling.at[5] == '>';
}

static sw_status hold_token(sw_decoder *decoder, const sw_vocabulary *vocabulary, int32_t id)
{
    sw_string_view spelling = sw_vocabulary_spelling(vocabulary, id);
    if (spelling.n == 0)
        return SW_OK;
    if (decoder->byte_level && !vocabulary->tokens.at[id].added)
        return sw_unspell_bytes(&decoder->held, spelling);
    if (decoder->byte_fallback && spells_byte(spelling))
        return sw_bytes_append(&decoder->held,
                               (sw_string_view){&(char){(char)strtol(spelling.at + 3, NULL, 16)}, 1});
    if (decoder->space.n > 0)
        return sw_bytes_append_replacing(&decoder->held, spelling, SW_STRING_VIEW(decoder->space),
                                         sw_string_view_of(" "));
    return sw_bytes_append(&decoder->held, spelling);
}

/* Moves all that is held to the text, but for a last character that more bytes may yet complete. */
static sw_status release(sw_decoder *decoder, bool ends)
{
    sw_string_view held = SW_STRING_VIEW(decoder->held);
    size_t done =
        !decoder->started && decoder->strips_space && sw_string_view_starts(held, sw_string_view_of(" "));
    decoder->started = !ends && (decoder->started || held.n > 0);
    for (size_t length; done < held.n; done += length) {
        sw_utf8_validity validity = sw_utf8_judge(sw_string_view_part(held, done, held.n), &length);
        if (validity == SW_UTF8_CUT_SHORT && !ends)
            break;
        SW_TRY(sw_bytes_append(&decoder->text, validity == SW_UTF8_WHOLE
                                                   ? sw_string_view_part(held, done, done + length)
                                                   : sw_string_view_of("\xef\xbf\xbd")));
    }
    sw_bytes_drop_front(&decoder->held, done);
    return SW_OK;
}

sw_status sw_tokenizer_decode(sw_tokenizer *tokenizer, int32_t id, const char **text, size_t *bytes)
{
    if (!tokenizer || !text || !bytes)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tokenizer_decode: tokenizer, text or bytes is NULL");
    sw_decoder *decoder = &tokenizer->decoder;
    decoder->text.n = 0;
    SW_TRY(sw_bytes_append(&decoder->text, sw_string_view_of("")));
    SW_TRY(hold_token(decoder, &tokenizer->bpe.vocabulary, id));
    SW_TRY(release(decoder, id == SW_END_OF_TEXT));
    *text = decoder->text.at;
    *bytes = decoder->text.n;
    return SW_OK;
}

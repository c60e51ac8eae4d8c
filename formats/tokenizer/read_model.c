/* The parts of tokenizer.json that hold ids: "model" and "post_processor". */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

static bool is_id(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 &&
           json_integer_value(value) < SW_MAX_TOKENS;
}

static sw_status read_tokens(sw_vocabulary *vocabulary, json_t *tokens)
{
    const char *spelling;
    json_t *value;
    json_object_foreach (tokens, spelling, value) {
        if (!is_id(value))
            return sw_fail(SW_ERR_FORMAT, "model.vocab gives '%.80s' the id %s; ids are from 0 to %d",
                           spelling, sw_json_quote(value).text, SW_MAX_TOKENS - 1);
        int32_t id = (int32_t)json_integer_value(value);
        if (sw_vocabulary_spelling(vocabulary, id).n > 0)
            return sw_fail(SW_ERR_FORMAT, "model.vocab gives the id %d to '%.80s' and to another token", id,
                           spelling);
        SW_TRY(sw_vocabulary_add(vocabulary, sw_string_view_of(spelling), id, false));
    }
    return SW_OK;
}

/* A merge is "left right" or ["left", "right"]. Both halves are empty if it is neither. */
static void split_merge(const json_t *merge, sw_string_view *left, sw_string_view *right)
{
    bool is_pair = json_array_size(merge) == 2;
    sw_string_view text = sw_json_text(merge);
    size_t space = sw_string_view_find(text, 0, sw_string_view_of(" "));
    *left = is_pair ? sw_json_text(json_array_get(merge, 0)) : sw_string_view_part(text, 0, space);
    *right = is_pair ? sw_json_text(json_array_get(merge, 1)) : sw_string_view_part(text, space + 1, text.n);
}

static sw_status read_merges(sw_vocabulary *vocabulary, const json_t *merges, sw_bytes *joined)
{
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        if (sw_string_view_starts(sw_json_text(merge), sw_string_view_of("#version")))
            continue;
        sw_string_view left, right;
        split_merge(merge, &left, &right);
        joined->n = 0;
        SW_TRY(sw_bytes_append(joined, left));
        SW_TRY(sw_bytes_append(joined, right));
        int32_t ids[] = {sw_vocabulary_find(vocabulary, left), sw_vocabulary_find(vocabulary, right),
                         sw_vocabulary_find(vocabulary, SW_STRING_VIEW(*joined))};
        if (left.n == 0 || right.n == 0 || ids[0] < 0 || ids[1] < 0 || ids[2] < 0)
            return sw_fail(
                SW_ERR_FORMAT,
                "model.merges[%zu] is %s, which is not two tokens of model.vocab that make a third", i,
                sw_json_quote(merge).text);
        sw_vocabulary_add_merge(vocabulary, ids[0], ids[1], ids[2]);
    }
    return SW_OK;
}

static sw_status read_fallbacks(sw_bpe *bpe, const json_t *model)
{
    bool byte_fallback;
    SW_TRY(sw_tokenizer_read_flag("model", model, "byte_fallback", false, &byte_fallback));
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_tokens[byte] =
            byte_fallback ? sw_vocabulary_find(&bpe->vocabulary, sw_string_view_of(spelling)) : SW_NO_TOKEN;
    }
    const json_t *unknown = sw_json_field(model, "unk_token");
    bpe->unknown = unknown ? sw_vocabulary_find(&bpe->vocabulary, sw_json_text(unknown)) : SW_NO_TOKEN;
    return sw_tokenizer_read_flag("model", model, "fuse_unk", false, &bpe->fuse_unknown);
}

static sw_status check_kind(const json_t *model)
{
    /* Old files name no type, and are known by their merges. */
    bool is_bpe =
        sw_json_field(model, "type") ? sw_json_has(model, "type", "BPE") : !!sw_json_field(model, "merges");
    if (!is_bpe)
        return sw_tokenizer_refuse("model", model, "type", "BPE");
    const json_t *dropout = sw_json_field(model, "dropout");
    if (dropout && (!json_is_number(dropout) || json_number_value(dropout) != 0))
        return sw_tokenizer_refuse("model", model, "dropout", "null");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < SW_COUNT(affixes); i++)
        if (sw_json_field(model, affixes[i]) && !sw_json_has(model, affixes[i], ""))
            return sw_tokenizer_refuse("model", model, affixes[i], "null");
    if (!json_is_object(json_object_get(model, "vocab")))
        return sw_tokenizer_refuse("model", model, "vocab", "an object of tokens and their ids");
    if (!json_is_array(json_object_get(model, "merges")))
        return sw_tokenizer_refuse("model", model, "merges", "a list");
    return SW_OK;
}

sw_status sw_tokenizer_read_model(sw_tokenizer *tokenizer, const json_t *root)
{
    sw_bpe *bpe = &tokenizer->bpe;
    const json_t *model = json_object_get(root, "model");
    SW_TRY(check_kind(model));
    json_t *tokens = json_object_get(model, "vocab"), *merges = json_object_get(model, "merges");
    SW_TRY(sw_vocabulary_open(&bpe->vocabulary, json_object_size(tokens), json_array_size(merges)));
    SW_TRY(read_tokens(&bpe->vocabulary, tokens));
    SW_TRY(read_fallbacks(bpe, model));
    SW_TRY(sw_tokenizer_read_flag("model", model, "ignore_merges", false, &bpe->ignore_merges));

    sw_bytes joined = {0};
    sw_status status = read_merges(&bpe->vocabulary, merges, &joined);
    free(joined.at);
    return status;
}

/* ---- The frame ---- */

static sw_status read_frame_ids(const sw_vocabulary *vocabulary, const json_t *part, const json_t *item,
                                sw_ids *ids)
{
    sw_string_view name = sw_json_text(json_object_get(json_object_get(item, "SpecialToken"), "id"));
    const json_t *list =
        json_object_get(json_object_get(json_object_get(part, "special_tokens"), name.at), "ids");
    if (!json_is_array(list))
        return sw_fail(SW_ERR_FORMAT, "post_processor.single has %s, which its special_tokens lack",
                       sw_json_quote(item).text);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *id = json_array_get(list, i);
        if (!is_id(id) || (size_t)json_integer_value(id) >= vocabulary->tokens.n)
            return sw_fail(SW_ERR_FORMAT, "post_processor gives '%.80s' the id %s, which no token has",
                           name.at, sw_json_quote(id).text);
        if (!SW_PUSH(*ids, (int32_t)json_integer_value(id)))
            return sw_fail_memory("a tokenizer");
    }
    return SW_OK;
}

static sw_status read_post_processor(sw_tokenizer *tokenizer, const json_t *part)
{
    if (sw_json_has(part, "type", "ByteLevel")) /* it changes offsets only */
        return SW_OK;
    if (!sw_json_has(part, "type", "TemplateProcessing") || tokenizer->before.n + tokenizer->after.n > 0)
        return sw_tokenizer_refuse("post_processor", part, "type", "ByteLevel or one TemplateProcessing");

    const json_t *items = json_object_get(part, "single");
    size_t n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_object_get(item, "Sequence"))
            n_texts++;
        else
            SW_TRY(read_frame_ids(&tokenizer->bpe.vocabulary, part, item,
                                  n_texts == 0 ? &tokenizer->before : &tokenizer->after));
    }
    return n_texts == 1 ? SW_OK
                        : sw_tokenizer_refuse("post_processor", part, "single", "a list with the text once");
}

sw_status sw_tokenizer_read_frame(sw_tokenizer *tokenizer, const json_t *root)
{
    return sw_tokenizer_read_parts(tokenizer, json_object_get(root, "post_processor"), "processors",
                                   read_post_processor);
}

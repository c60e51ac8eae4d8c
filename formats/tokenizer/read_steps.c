/* The parts of tokenizer.json that become steps: "added_tokens", "normalizer" and "pre_tokenizer". */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"

#include <stdlib.h>

enum { MAX_STEPS = 16, MAX_INSERTED_BYTES = 8 };

/* The pattern that ByteLevel implies. */
#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

static sw_text_step *last_step(sw_tokenizer *tokenizer)
{
    return &tokenizer->steps.at[tokenizer->steps.n - 1];
}

static sw_status add_step(sw_tokenizer *tokenizer, sw_text_step step)
{
    if (tokenizer->steps.n == MAX_STEPS)
        return sw_fail(SW_ERR_UNSUPPORTED, "normalizer and pre_tokenizer have more than %d steps", MAX_STEPS);
    return SW_PUSH(tokenizer->steps, step) ? SW_OK : sw_fail_memory("a tokenizer");
}

/* Steps that lengthen the text would multiply each other's effect, so there is at most one. */
static sw_status add_replacement(sw_tokenizer *tokenizer, sw_string_view from, sw_string_view to)
{
    SW_EACH (step, tokenizer->steps) {
        if (sw_string_view_equals(SW_STRING_VIEW(step->from), from) &&
            sw_string_view_equals(SW_STRING_VIEW(step->to), to))
            break;
        if (step->kind == SW_STEP_REPLACE && step->to.n > step->from.n && to.n > from.n)
            return sw_fail(SW_ERR_UNSUPPORTED, "more than one Replace or Metaspace lengthens the text");
    }
    if (to.n > from.n && sw_string_view_find(to, 0, from) < to.n)
        return sw_fail(SW_ERR_UNSUPPORTED, "a Replace puts back the text that it replaces");
    SW_TRY(add_step(tokenizer, (sw_text_step){.kind = SW_STEP_REPLACE}));
    SW_TRY(sw_bytes_append(&last_step(tokenizer)->from, from));
    return sw_bytes_append(&last_step(tokenizer)->to, to);
}

static sw_status add_prefix(sw_tokenizer *tokenizer, sw_string_view prefix, bool unless_there, bool at_start)
{
    SW_TRY(
        add_step(tokenizer,
                 (sw_text_step){.kind = SW_STEP_PREFIX, .unless_there = unless_there, .at_start = at_start}));
    return sw_bytes_append(&last_step(tokenizer)->to, prefix);
}

static sw_status add_split(sw_tokenizer *tokenizer, const char *pattern, bool drops_gaps)
{
    SW_TRY(add_step(tokenizer, (sw_text_step){.kind = SW_STEP_SPLIT, .drops_gaps = drops_gaps}));
    sw_status status = sw_pattern_create(pattern, &last_step(tokenizer)->pattern);
    return status == SW_OK
               ? SW_OK
               : sw_fail(status, "the pre_tokenizer's pattern '%.200s': %s", pattern, sw_last_error());
}

/* ---- Normalisers ---- */

static sw_status read_inserted(const json_t *part, const char *field, sw_string_view *text)
{
    *text = sw_json_text(json_object_get(part, field));
    if (json_is_string(json_object_get(part, field)) && text->n <= MAX_INSERTED_BYTES)
        return SW_OK;
    return sw_tokenizer_refuse("normalizer", part, field, "a text of at most 8 bytes");
}

static sw_status read_normalizer(sw_tokenizer *tokenizer, const json_t *part)
{
    sw_string_view inserted;
    if (sw_json_has(part, "type", "NFC"))
        return add_step(tokenizer, (sw_text_step){.kind = SW_STEP_NFC});
    if (sw_json_has(part, "type", "Prepend")) {
        SW_TRY(read_inserted(part, "prepend", &inserted));
        return add_prefix(tokenizer, inserted, false, false);
    }
    if (!sw_json_has(part, "type", "Replace"))
        return sw_tokenizer_refuse("normalizer", part, "type", "NFC, Prepend or Replace");
    sw_string_view from = sw_json_text(json_object_get(json_object_get(part, "pattern"), "String"));
    if (from.n == 0)
        return sw_tokenizer_refuse("normalizer", part, "pattern", "a String");
    SW_TRY(read_inserted(part, "content", &inserted));
    return add_replacement(tokenizer, from, inserted);
}

/* ---- Pre-tokenizers ---- */

static sw_status read_byte_level(sw_tokenizer *tokenizer, const json_t *part)
{
    bool adds_space, splits;
    SW_TRY(sw_tokenizer_read_flag("pre_tokenizer", part, "add_prefix_space", true, &adds_space));
    SW_TRY(sw_tokenizer_read_flag("pre_tokenizer", part, "use_regex", true, &splits));
    tokenizer->bpe.byte_level = true;
    if (adds_space)
        SW_TRY(add_prefix(tokenizer, sw_string_view_of(" "), true, false));
    return splits ? add_split(tokenizer, GPT2_WORDS, false) : SW_OK;
}

static sw_status read_split(sw_tokenizer *tokenizer, const json_t *part)
{
    const char *pattern = json_string_value(json_object_get(json_object_get(part, "pattern"), "Regex"));
    if (!pattern)
        return sw_tokenizer_refuse("pre_tokenizer", part, "pattern", "a Regex");
    bool inverted;
    SW_TRY(sw_tokenizer_read_flag("pre_tokenizer", part, "invert", false, &inverted));
    bool drops_gaps = inverted && sw_json_has(part, "behavior", "Removed");
    if (!drops_gaps && !sw_json_has(part, "behavior", "Isolated"))
        return sw_tokenizer_refuse("pre_tokenizer", part, "behavior", "Isolated, or Removed with invert");
    return add_split(tokenizer, pattern, drops_gaps);
}

static sw_status read_metaspace(sw_tokenizer *tokenizer, const json_t *part)
{
    if (!sw_json_has(part, "replacement", SW_META_SPACE))
        return sw_tokenizer_refuse("pre_tokenizer", part, "replacement", "U+2581");
    bool prefixes, splits, first = sw_json_has(part, "prepend_scheme", "first");
    SW_TRY(sw_tokenizer_read_flag("pre_tokenizer", part, "add_prefix_space", true, &prefixes));
    SW_TRY(sw_tokenizer_read_flag("pre_tokenizer", part, "split", true, &splits));
    if (sw_json_has(part, "prepend_scheme", "never"))
        prefixes = false;
    else if (sw_json_field(part, "prepend_scheme") && !first &&
             !sw_json_has(part, "prepend_scheme", "always"))
        return sw_tokenizer_refuse("pre_tokenizer", part, "prepend_scheme", "always, first or never");

    SW_TRY(add_replacement(tokenizer, sw_string_view_of(" "), sw_string_view_of(SW_META_SPACE)));
    if (prefixes)
        SW_TRY(add_prefix(tokenizer, sw_string_view_of(SW_META_SPACE), true, first));
    return splits ? add_split(tokenizer, SW_META_SPACE "[^" SW_META_SPACE "]*", false) : SW_OK;
}

static sw_status read_pre_tokenizer(sw_tokenizer *tokenizer, const json_t *part)
{
    if (tokenizer->bpe.byte_level)
        return sw_fail(SW_ERR_UNSUPPORTED, "pre_tokenizer has %s after ByteLevel, which must come last",
                       sw_json_quote(json_object_get(part, "type")).text);
    if (sw_json_has(part, "type", "ByteLevel"))
        return read_byte_level(tokenizer, part);
    if (sw_json_has(part, "type", "Split"))
        return read_split(tokenizer, part);
    if (sw_json_has(part, "type", "Metaspace"))
        return read_metaspace(tokenizer, part);
    if (!sw_json_has(part, "type", "Digits"))
        return sw_tokenizer_refuse("pre_tokenizer", part, "type", "ByteLevel, Split, Digits or Metaspace");
    bool individual;
    SW_TRY(sw_tokenizer_read_flag("pre_tokenizer", part, "individual_digits", false, &individual));
    return add_split(tokenizer, individual ? "\\p{N}" : "\\p{N}+", false);
}

/* Llama 2 merges a whole text as one word. Where no merge joins a word to the space after it, cutting there
 * gives the same ids, and words that the cache has seen. */
static bool may_split_at_spaces(const sw_bpe *bpe)
{
    const sw_vocabulary *vocabulary = &bpe->vocabulary;
    sw_string_view space = sw_string_view_of(SW_META_SPACE);
    if (bpe->byte_level || bpe->ignore_merges || sw_vocabulary_find(vocabulary, space) == SW_NO_TOKEN)
        return false;
    for (const sw_merge *merge = vocabulary->merge_table;
         merge <= vocabulary->merge_table + vocabulary->merge_mask; merge++)
        if (merge->rank && sw_string_view_starts(sw_vocabulary_spelling(vocabulary, merge->right), space) &&
            !sw_string_view_ends(sw_vocabulary_spelling(vocabulary, merge->left), space))
            return false;
    return true;
}

/* ---- Added tokens ---- */

/* `tokenizers` ignores the ids in added_tokens. A token keeps the model's id, or else takes the next free
 * one. `ids` maps each content to its id. */
static sw_status number_added_token(sw_vocabulary *vocabulary, const json_t *token, json_t *ids,
                                    int32_t *next_id)
{
    sw_string_view content = sw_json_text(json_object_get(token, "content"));
    if (content.n == 0 || json_object_get(ids, content.at))
        return sw_tokenizer_refuse("added_tokens", token, "content", "a text that no other added token has");
    int32_t id = sw_vocabulary_find(vocabulary, content);
    if (id == SW_NO_TOKEN) {
        id = (*next_id)++;
        if (id >= SW_MAX_TOKENS || sw_vocabulary_spelling(vocabulary, id).n > 0)
            return sw_fail(SW_ERR_FORMAT, "the added token '%.80s' would get the id %d, which is not free",
                           content.at, id);
        SW_TRY(sw_vocabulary_add(vocabulary, content, id, true));
    }
    return json_object_set_new(ids, content.at, json_integer(id)) == 0 ? SW_OK
                                                                       : sw_fail_memory("a tokenizer");
}

static sw_status read_added_token(sw_tokenizer *tokenizer, const json_t *entry, const json_t *ids,
                                  bool normalized)
{
    bool is_normalized, single_word;
    sw_added_token token = {0};
    SW_TRY(sw_tokenizer_read_flag("added_tokens", entry, "normalized", false, &is_normalized));
    SW_TRY(sw_tokenizer_read_flag("added_tokens", entry, "lstrip", false, &token.strips_left));
    SW_TRY(sw_tokenizer_read_flag("added_tokens", entry, "rstrip", false, &token.strips_right));
    SW_TRY(sw_tokenizer_read_flag("added_tokens", entry, "single_word", false, &single_word));
    if (single_word)
        return sw_tokenizer_refuse("added_tokens", entry, "single_word", "false");
    if (is_normalized != normalized)
        return SW_OK;

    sw_string_view text = sw_json_text(json_object_get(entry, "content"));
    token.id = (int32_t)json_integer_value(json_object_get(ids, text.at));
    SW_TRY(sw_tokenizer_normalise(tokenizer, &text));
    if (text.n == 0)
        return sw_tokenizer_refuse("added_tokens", entry, "content", "a text that the normalizer leaves");
    if (tokenizer->bpe.vocabulary.tokens.at[token.id].added) /* it is decoded as it is matched */
        SW_TRY(sw_vocabulary_add(&tokenizer->bpe.vocabulary, text, token.id, true));
    sw_text_step *step = last_step(tokenizer);
    SW_TRY(sw_budget_take(text.n + sizeof token, "the list of added tokens"));
    SW_TRY(SW_RESERVE(step->added, step->added.n + 1, "the list of added tokens"));
    step->added.at[step->added.n++] = token;
    step->starts_added[(unsigned char)text.at[0]] = true;
    return sw_bytes_append(&step->added.at[step->added.n - 1].text, text);
}

static int compare_added(const void *a, const void *b)
{
    return strcmp(((const sw_added_token *)a)->text.at, ((const sw_added_token *)b)->text.at);
}

static sw_status add_added_tokens(sw_tokenizer *tokenizer, const json_t *entries, const json_t *ids,
                                  bool normalized)
{
    SW_TRY(add_step(tokenizer, (sw_text_step){.kind = SW_STEP_ADDED}));
    for (size_t i = 0; i < json_array_size(entries); i++)
        SW_TRY(read_added_token(tokenizer, json_array_get(entries, i), ids, normalized));
    sw_text_step *step = last_step(tokenizer);
    if (step->added.n == 0)
        tokenizer->steps.n--;
    else
        qsort(step->added.at, step->added.n, sizeof *step->added.at, compare_added);
    return SW_OK;
}

sw_status sw_tokenizer_read_steps(sw_tokenizer *tokenizer, const json_t *root)
{
    json_t *added_ids = tokenizer->added_ids = json_object();
    if (!added_ids)
        return sw_fail_memory("a tokenizer");
    const json_t *added = sw_json_field(root, "added_tokens");
    if (added && !json_is_array(added))
        return sw_tokenizer_refuse("", root, "added_tokens", "a list");
    int32_t next_id = (int32_t)json_object_size(json_object_get(json_object_get(root, "model"), "vocab"));
    for (size_t i = 0; i < json_array_size(added); i++)
        SW_TRY(number_added_token(&tokenizer->bpe.vocabulary, json_array_get(added, i), added_ids, &next_id));

    SW_TRY(add_added_tokens(tokenizer, added, added_ids, false));
    SW_TRY(sw_tokenizer_read_parts(tokenizer, json_object_get(root, "normalizer"), "normalizers",
                                   read_normalizer));
    SW_TRY(add_added_tokens(tokenizer, added, added_ids, true));
    SW_TRY(sw_tokenizer_read_parts(tokenizer, json_object_get(root, "pre_tokenizer"), "pretokenizers",
                                   read_pre_tokenizer));
    return may_split_at_spaces(&tokenizer->bpe)
               ? add_split(tokenizer, SW_META_SPACE "+[^" SW_META_SPACE "]*", false)
               : SW_OK;
}

#include "formats/tokenizer/vocabulary.h"

#include "base/error.h"
#include "base/random.h"

#include <stdlib.h>

/* Of a table that is at most half full. */
static size_t mask_for(size_t n_entries)
{
    size_t n_slots = 2;
    while (n_slots <= 2 * n_entries)
        n_slots *= 2;
    return n_slots - 1;
}

sw_status sw_vocabulary_open(sw_vocabulary *vocabulary, size_t n_tokens, size_t n_merges)
{
    *vocabulary = (sw_vocabulary){.token_mask = mask_for(n_tokens), .merge_mask = mask_for(n_merges)};
    size_t token_bytes = (vocabulary->token_mask + 1) * sizeof *vocabulary->token_table;
    size_t merge_bytes = (vocabulary->merge_mask + 1) * sizeof *vocabulary->merge_table;
    SW_TRY(sw_budget_take(token_bytes + merge_bytes, "the vocabulary"));
    vocabulary->token_table = malloc(token_bytes);
    vocabulary->merge_table = malloc(merge_bytes);
    if (!vocabulary->token_table || !vocabulary->merge_table)
        return sw_fail_memory("a vocabulary");
    explicit_bzero(vocabulary->token_table, token_bytes); /* unlike calloc(), it makes them resident */
    explicit_bzero(vocabulary->merge_table, merge_bytes);
    return SW_OK;
}

void sw_vocabulary_close(sw_vocabulary *vocabulary)
{
    free(vocabulary->spellings.at);
    free(vocabulary->tokens.at);
    free(vocabulary->token_table);
    free(vocabulary->merge_table);
    *vocabulary = (sw_vocabulary){0};
}

/* ---- Tokens ---- */

uint64_t sw_hash_spelling(sw_string_view spelling)
{
    uint64_t hash = spelling.n;
    for (size_t i = 0; i < spelling.n; i++)
        hash = (hash ^ (unsigned char)spelling.at[i]) * UINT64_C(0x100000001b3);
    return sw_random(hash, 0);
}

sw_string_view sw_vocabulary_spelling(const sw_vocabulary *vocabulary, int32_t id)
{
    if (id < 0 || (size_t)id >= vocabulary->tokens.n)
        return (sw_string_view){"", 0};
    const sw_token *token = &vocabulary->tokens.at[id];
    return (sw_string_view){vocabulary->spellings.at + token->offset, token->bytes};
}

static int32_t *token_slot(const sw_vocabulary *vocabulary, sw_string_view spelling)
{
    for (size_t i = sw_hash_spelling(spelling);; i++) {
        int32_t *slot = &vocabulary->token_table[i & vocabulary->token_mask];
        if (!*slot || sw_string_view_equals(sw_vocabulary_spelling(vocabulary, *slot - 1), spelling))
            return slot;
    }
}

int32_t sw_vocabulary_find(const sw_vocabulary *vocabulary, sw_string_view spelling)
{
    return *token_slot(vocabulary, spelling) - 1;
}

sw_status sw_vocabulary_add(sw_vocabulary *vocabulary, sw_string_view spelling, int32_t id, bool added)
{
    SW_TRY(SW_RESERVE(vocabulary->tokens, (size_t)id + 1, "the vocabulary"));
    while (vocabulary->tokens.n <= (size_t)id)
        vocabulary->tokens.at[vocabulary->tokens.n++] = (sw_token){0};
    if (spelling.n > vocabulary->longest_bytes)
        vocabulary->longest_bytes = spelling.n;
    vocabulary->tokens.at[id] = (sw_token){(uint32_t)vocabulary->spellings.n, (uint32_t)spelling.n, added};
    SW_TRY(sw_bytes_append(&vocabulary->spellings, spelling));
    if (!added)
        *token_slot(vocabulary, spelling) = id + 1;
    return SW_OK;
}

/* ---- Merges ---- */

static sw_merge *merge_slot(const sw_vocabulary *vocabulary, int32_t left, int32_t right)
{
    for (size_t i = sw_random((uint64_t)left, (uint64_t)right);; i++) {
        sw_merge *slot = &vocabulary->merge_table[i & vocabulary->merge_mask];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

void sw_vocabulary_add_merge(sw_vocabulary *vocabulary, int32_t left, int32_t right, int32_t result)
{
    *merge_slot(vocabulary, left, right) = (sw_merge){left, right, result, ++vocabulary->n_merges};
}

const sw_merge *sw_vocabulary_merge(const sw_vocabulary *vocabulary, int32_t left, int32_t right)
{
    const sw_merge *slot = merge_slot(vocabulary, left, right);
    return slot->rank ? slot : NULL;
}

/* ---- Byte-level spelling ----
 * Printable Latin-1 stands for itself. The other 68 bytes, 0-32, 127-160 and 173, are U+0100 onwards. */

static unsigned character_of(unsigned byte)
{
    if (byte <= 32)
        return 0x100 + byte;
    if (byte >= 127 && byte <= 160)
        return 0x121 + byte - 127;
    return byte == 173 ? 0x143 : byte;
}

static unsigned byte_of(unsigned character)
{
    if (character < 0x121)
        return character & 0xff;
    return character == 0x143 ? 173 : (character - 0x121 + 127) & 0xff;
}

sw_status sw_spell_bytes(sw_bytes *spelling, sw_string_view bytes)
{
    SW_TRY(SW_RESERVE(*spelling, spelling->n + 2 * bytes.n + 1, "the text"));
    for (size_t i = 0; i < bytes.n; i++) {
        unsigned character = character_of((unsigned char)bytes.at[i]);
        if (character >= 0x80)
            spelling->at[spelling->n++] = (char)(0xc0 | character >> 6);
        spelling->at[spelling->n++] = (char)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    }
    return SW_OK;
}

sw_status sw_unspell_bytes(sw_bytes *bytes, sw_string_view spelling)
{
    size_t start = bytes->n;
    for (size_t i = 0, length; i < spelling.n; i += length) {
        length = sw_utf8_length(spelling.at[i]);
        unsigned character = (unsigned char)spelling.at[i];
        if (length == 2)
            character = (character & 0x1f) << 6 | ((unsigned char)spelling.at[i + 1] & 0x3f);
        if (length > 2 || character_of(byte_of(character)) != character) {
            bytes->n = start;
            return sw_bytes_append(bytes, spelling);
        }
        SW_TRY(sw_bytes_append(bytes, (sw_string_view){&(char){(char)byte_of(character)}, 1}));
    }
    return SW_OK;
}

char sw_unspell_byte(const char *character)
{
    const unsigned char *at = (const unsigned char *)character;
    return (char)byte_of(at[0] < 0x80 ? at[0] : (at[0] & 0x1fU) << 6 | (at[1] & 0x3fU));
}

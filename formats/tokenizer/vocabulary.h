/* A tokenizer's tokens and merges, with the spellings that tokenizer.json gives them. */
#ifndef SW_FORMATS_TOKENIZER_VOCABULARY_H
#define SW_FORMATS_TOKENIZER_VOCABULARY_H

#include "formats/utf8.h"

enum { SW_NO_TOKEN = -1, SW_MAX_TOKENS = 1 << 22 };

typedef SW_LIST(int32_t) sw_ids;

static inline sw_status sw_ids_add(sw_ids *ids, int32_t id)
{
    sw_status status = SW_RESERVE(*ids, ids->n + 1, "the text");
    if (status == SW_OK)
        ids->at[ids->n++] = id;
    return status;
}

typedef struct sw_token {
    uint32_t offset, bytes; /* in `spellings`; no bytes where an id has no token */
    bool added;             /* it is in added_tokens alone, so merging never makes it */
} sw_token;

typedef struct sw_merge {
    int32_t left, right, result;
    uint32_t rank; /* from 1, and the lowest goes first */
} sw_merge;

/* Both tables are open-addressed, with a power of two of slots that are free while zero. */
typedef struct sw_vocabulary {
    sw_bytes spellings;
    SW_LIST(sw_token) tokens; /* by id */
    int32_t *token_table;     /* ids plus one */
    sw_merge *merge_table;
    size_t token_mask, merge_mask;
    size_t longest_bytes; /* of any spelling */
    uint32_t n_merges;
} sw_vocabulary;

/* Makes an empty one with room for at most so many. Close it whatever the result. */
sw_status sw_vocabulary_open(sw_vocabulary *vocabulary, size_t n_tokens, size_t n_merges);
void sw_vocabulary_close(sw_vocabulary *vocabulary);

/* The id must be below SW_MAX_TOKENS. Only an added token may be given anew. */
sw_status sw_vocabulary_add(sw_vocabulary *vocabulary, sw_string_view spelling, int32_t id, bool added);

/* Ranks follow the order of the calls. A pair that comes again takes its later rank. */
void sw_vocabulary_add_merge(sw_vocabulary *vocabulary, int32_t left, int32_t right, int32_t result);

/* These give SW_NO_TOKEN, an empty span or NULL where there is none. */
int32_t sw_vocabulary_find(const sw_vocabulary *vocabulary, sw_string_view spelling);
sw_string_view sw_vocabulary_spelling(const sw_vocabulary *vocabulary, int32_t id);
const sw_merge *sw_vocabulary_merge(const sw_vocabulary *vocabulary, int32_t left, int32_t right);

uint64_t sw_hash_spelling(sw_string_view spelling);

/* A byte-level vocabulary spells each byte as one printable character. Both calls append. A spelling with
 * other characters stands for itself. */
sw_status sw_spell_bytes(sw_bytes *spelling, sw_string_view bytes);
sw_status sw_unspell_bytes(sw_bytes *bytes, sw_string_view spelling);

/* The byte that a character of such a spelling stands for. */
char sw_unspell_byte(const char *character);

#endif

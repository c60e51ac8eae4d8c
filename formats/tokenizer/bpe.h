/* Byte-pair encoding of one word: its characters become tokens, and then the pair of neighbours with the
 * lowest rank, the leftmost of its kind, is merged until no pair has a rank. */
#ifndef SW_FORMATS_TOKENIZER_BPE_H
#define SW_FORMATS_TOKENIZER_BPE_H

#include "formats/tokenizer/vocabulary.h"

typedef struct sw_bpe {
    sw_vocabulary vocabulary;
    bool byte_level;
    bool ignore_merges; /* a word that is a token is that token */

    /* A character with no token becomes its bytes' tokens, or else `unknown`, or else nothing. */
    int32_t byte_tokens[256], unknown; /* each may be SW_NO_TOKEN */
    bool fuse_unknown;

    size_t
        window_bytes; /* how much of a long word is merged at once, or 0 for the usual; no id depends on it */
    struct sw_bpe_workspace *workspace; /* made on first use */
} sw_bpe;

void sw_bpe_close(sw_bpe *bpe);

bool sw_bpe_has_byte_tokens(const sw_bpe *bpe, sw_string_view character);

/* Appends the ids of valid UTF-8. */
sw_status sw_bpe_encode(sw_bpe *bpe, sw_string_view word, sw_ids *ids);

#endif

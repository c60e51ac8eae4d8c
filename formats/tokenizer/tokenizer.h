/* Inside a tokenizer. Added tokens, normalisers and pre-tokenizers all come down to one list of steps. Each
 * takes a piece of text and hands pieces to the next, and those that leave the last are the words to merge.
 */
#ifndef SW_FORMATS_TOKENIZER_TOKENIZER_H
#define SW_FORMATS_TOKENIZER_TOKENIZER_H

#include <shardweave/tokenizer.h>

#include "formats/json.h"
#include "formats/tokenizer/bpe.h"
#include "formats/tokenizer/pattern.h"

/* U+2581, which SentencePiece writes for a space. */
#define SW_META_SPACE "\xe2\x96\x81"

/* Where a piece begins, which decides whether it gets a prefix. */
typedef enum sw_text_place {
    SW_TEXT_START,
    SW_PIECE_START,
    SW_MID_PIECE, /* it continues a piece whose start has been encoded already */
} sw_text_place;

typedef struct sw_added_token {
    sw_bytes text;
    int32_t id;
    bool strips_left, strips_right; /* it swallows the white space on that side */
} sw_added_token;

/* Says that some bytes of a rewritten piece stand for other bytes of the piece as it was. */
typedef struct sw_edit {
    uint32_t begin, end;               /* in the result */
    uint32_t source_begin, source_end; /* in the piece as it was */
} sw_edit;

typedef struct sw_text_step {
    enum { SW_STEP_ADDED, SW_STEP_NFC, SW_STEP_REPLACE, SW_STEP_PREFIX, SW_STEP_SPLIT } kind;

    SW_LIST(sw_added_token) added; /* sorted by their text */
    bool starts_added[256];

    sw_bytes from, to;           /* a prefix is `to` */
    bool unless_there, at_start; /* conditions on a prefix: the piece lacks it; it begins the text */

    sw_pattern *pattern;
    bool drops_gaps; /* what lies between matches */

    sw_bytes rewritten;     /* the piece that it is handing on */
    SW_LIST(sw_edit) edits; /* while offsets are wanted: in order, with the bytes between them unchanged */
} sw_text_step;

typedef struct sw_decoder {
    bool byte_level, byte_fallback, strips_space;
    sw_bytes space; /* what stands for a space in spellings; may be empty */

    bool started;
    sw_bytes held, text; /* bytes that are no whole character yet, and the latest result */
} sw_decoder;

typedef struct sw_special_ids {
    int32_t separator; /* or SW_NO_TOKEN */
    sw_ids ends;
} sw_special_ids;

/* Gets each token's index among the ids, and its offsets. It may change that id. */
typedef sw_status sw_token_visitor(void *state, size_t index, sw_byte_range offsets);

/* Maps the pieces that are being encoded back to the caller's text. */
typedef struct sw_alignment {
    sw_token_visitor *visit; /* NULL when the caller wants no offsets */
    void *state;
    sw_string_view text; /* the current piece lies in this: the caller's text, or a rewritten one */

    /* A rewritten text was made by `step` from the piece at `source`, which lies in the text of `outer`. */
    const struct sw_alignment *outer;
    const sw_text_step *step;
    const char *source;
} sw_alignment;

struct sw_tokenizer {
    SW_LIST(sw_text_step) steps;
    sw_bpe bpe;
    sw_decoder decoder;

    /* The ids that transformers puts around a text. `before` is the start token, and is empty for a tokenizer
     * that adds none, even if it has a bos_token. */
    sw_ids before, after;

    /* The end token: the tokenizer's eos_token, else the config's first eos_token_id, else SW_NO_TOKEN. */
    int32_t end;

    /* The named special tokens, such as {"bos_token": "<s>"}, which transformers passes to a chat template.
     * It is always an object, and its values are strings. */
    json_t *named;

    json_t *added_ids;      /* maps the content of each added token to its id */
    sw_special_ids special; /* those of the model's configs */
    sw_alignment alignment;
    sw_ids ids; /* the latest result */
};

/* From config.json and generation_config.json, either of which may be absent. Free `ends` whatever the
 * result.
 */
sw_status sw_special_ids_read(const char *folder, sw_special_ids *special);

/* The files that decide a text's ids, for keys of caches. All but the first may be absent. config.json counts
 * too, but only by its model_type, its tokenizer_class and the ids of sw_special_ids_read(). */
static const char *const sw_tokenizer_files[] = {"tokenizer.json", "tokenizer_config.json",
                                                 "special_tokens_map.json", "added_tokens.json"};

/* Edits `root`, which is the folder's tokenizer.json, to describe the tokenizer that transformers'
 * AutoTokenizer builds from all of the folder's files, and adds its named special tokens to `named`. */
sw_status sw_tokenizer_merge_files(const char *folder, json_t *root, json_t *named);

/* ---- Reading tokenizer.json ----
 * Each fills its part of a zeroed tokenizer, in this order. Messages leave out the file. */

sw_status sw_tokenizer_read_model(sw_tokenizer *tokenizer, const json_t *root);
sw_status sw_tokenizer_read_steps(sw_tokenizer *tokenizer, const json_t *root);
sw_status sw_tokenizer_read_frame(sw_tokenizer *tokenizer, const json_t *root);
sw_status sw_tokenizer_read_decoder(sw_tokenizer *tokenizer, const json_t *root);

/* Fails with the field's name and value. `owner` may be empty, for the top level. */
sw_status sw_tokenizer_refuse(const char *owner, const json_t *object, const char *field,
                              const char *supported);

/* A field that is true or false, or else absent or null. */
sw_status sw_tokenizer_read_flag(const char *owner, const json_t *object, const char *field, bool fallback,
                                 bool *flag);

/* Calls `read` on `part`, or on each part in its `list` if it is a Sequence, unless it is absent or null. */
typedef sw_status sw_part_reader(sw_tokenizer *tokenizer, const json_t *part);
sw_status sw_tokenizer_read_parts(sw_tokenizer *tokenizer, const json_t *part, const char *list,
                                  sw_part_reader *read);

/* ---- Encoding ---- */

/* Appends the ids of valid UTF-8. */
sw_status sw_tokenizer_append(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place, sw_ids *ids);

/* Does the same, and appends to `offsets` the bytes of `text` that each new id stands for. These are the
 * offsets of the `tokenizers` library, without its trimming of spaces. They cover whole characters, so tokens
 * that share a character overlap. A prefix that the tokenizer inserts belongs to the character after it. */
sw_status sw_tokenizer_append_with_offsets(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place,
                                           sw_ids *ids, sw_byte_ranges *offsets);

/* Gives the same offsets to `visit`, in order, so that they need not be held. */
sw_status sw_tokenizer_append_visiting(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place,
                                       sw_ids *ids, sw_token_visitor *visit, void *state);

/* Applies the normalisers among the steps so far. The result lives in the last of them. */
sw_status sw_tokenizer_normalise(sw_tokenizer *tokenizer, sw_string_view *text);

/* Encodes a start of `text` whose ids do not depend on what may follow the text, and says how many bytes that
 * was. It is none if the text is short or has no break. The rest continues at SW_MID_PIECE. */
sw_status sw_tokenizer_append_start(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place,
                                    sw_ids *ids, size_t *bytes);

/* ---- Offsets ----
 * The encoder calls these when offsets are wanted. `piece` and `word` lie in alignment->text. */

/* Visits one token. */
sw_status sw_align_token(const sw_alignment *alignment, size_t index, sw_string_view piece);

/* Visits the tokens that a word was merged into, which are the ids from `first` on. */
sw_status sw_align_word(const sw_alignment *alignment, const sw_bpe *bpe, sw_string_view word,
                        const sw_ids *ids, size_t first);

/* Lists the edits of a step that has just rewritten `piece`. */
sw_status sw_align_rewritten(sw_text_step *step, sw_string_view piece);

#endif

/* Inside a tokenizer. Added tokens, normalisers and pre-tokenizers all come down to one list of steps. Each
 * takes a piece of text and hands pieces to the next, and those that leave the last are the words to merge.
 */
#ifndef SW_FORMATS_TOKENIZER_TOKENIZER_H
#define SW_FORMATS_TOKENIZER_TOKENIZER_H

#include <shardweave/tokenizer.h>

#include "formats/json.h"
#include "formats/tokenizer/bpe.h"
#include "formats/tokenizer/pattern.h"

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

typedef struct sw_text_step {
    enum { SW_STEP_ADDED, SW_STEP_NFC, SW_STEP_REPLACE, SW_STEP_PREFIX, SW_STEP_SPLIT } kind;

    SW_LIST(sw_added_token) added; /* sorted by their text */
    bool starts_added[256];

    sw_bytes from, to;           /* a prefix is `to` */
    bool unless_there, at_start; /* conditions on a prefix: the piece lacks it; it begins the text */

    sw_pattern *pattern;
    bool drops_gaps; /* what lies between matches */

    sw_bytes rewritten; /* the piece that it is handing on */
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

struct sw_tokenizer {
    SW_LIST(sw_text_step) steps;
    sw_bpe bpe;
    sw_ids before, after; /* the post-processor's frame */
    sw_decoder decoder;
    sw_special_ids special;
    sw_ids ids; /* the latest result */
};

/* From config.json and generation_config.json, either of which may be absent. Free `ends` whatever the
 * result.
 */
sw_status sw_special_ids_read(const char *folder, sw_special_ids *special);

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
sw_status sw_tokenizer_append(sw_tokenizer *tokenizer, sw_span text, sw_text_place place, sw_ids *ids);

/* Applies the normalisers among the steps so far. The result lives in the last of them. */
sw_status sw_tokenizer_normalise(sw_tokenizer *tokenizer, sw_span *text);

/* Encodes a start of `text` whose ids do not depend on what may follow the text, and says how many bytes that
 * was. It is none if the text is short or has no break. The rest continues at SW_MID_PIECE. */
sw_status sw_tokenizer_append_start(sw_tokenizer *tokenizer, sw_span text, sw_text_place place, sw_ids *ids,
                                    size_t *bytes);

#endif

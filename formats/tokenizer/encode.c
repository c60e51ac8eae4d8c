/* Text through the steps, to ids. */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/guest.h"

#include <ctype.h>

static sw_status run_step(sw_tokenizer *tokenizer, size_t index, sw_string_view piece, sw_text_place place,
                          sw_ids *ids);

/* Hands the bytes [from, to) of a piece to the step after `index`. */
static sw_status hand_on(sw_tokenizer *tokenizer, size_t index, sw_string_view piece, sw_text_place place,
                         size_t from, size_t to, sw_ids *ids)
{
    if (from >= to)
        return SW_OK;
    return run_step(tokenizer, index + 1, sw_string_view_part(piece, from, to),
                    from == 0 ? place : SW_PIECE_START, ids);
}

/* ---- Steps that rewrite ---- */

static sw_status rewrite(sw_text_step *step, sw_string_view *piece, sw_text_place place)
{
    sw_bytes *out = &step->rewritten;
    out->n = 0;
    if (step->kind == SW_STEP_NFC) {
        SW_TRY(sw_utf8_append_nfc(out, *piece));
    } else if (step->kind == SW_STEP_REPLACE) {
        SW_TRY(sw_bytes_append_replacing(out, *piece, SW_STRING_VIEW(step->from), SW_STRING_VIEW(step->to)));
    } else {
        if (piece->n == 0 || place == SW_MID_PIECE || (step->at_start && place != SW_TEXT_START) ||
            (step->unless_there && sw_string_view_starts(*piece, SW_STRING_VIEW(step->to))))
            return SW_OK;
        SW_TRY(sw_bytes_append(out, SW_STRING_VIEW(step->to)));
        SW_TRY(sw_bytes_append(out, *piece));
    }
    *piece = SW_STRING_VIEW(*out);
    return SW_OK;
}

sw_status sw_tokenizer_normalise(sw_tokenizer *tokenizer, sw_string_view *text)
{
    SW_EACH (step, tokenizer->steps)
        if (step->kind != SW_STEP_ADDED && step->kind != SW_STEP_SPLIT)
            SW_TRY(rewrite(step, text, SW_TEXT_START));
    return SW_OK;
}

/* ---- Steps that cut ---- */

/* Among sorted tokens that share `depth` bytes and are longer, the first whose next byte is at least `byte`.
 */
static const sw_added_token *bisect(const sw_added_token *low, const sw_added_token *high, size_t depth,
                                    int byte)
{
    while (low < high) {
        const sw_added_token *middle = low + (high - low) / 2;
        if ((unsigned char)middle->text.at[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest that `text` starts with, or NULL. */
static const sw_added_token *match_added(const sw_text_step *step, sw_string_view text)
{
    const sw_added_token *low = step->added.at, *high = low + step->added.n, *longest = NULL;
    for (size_t depth = 0; depth < text.n && low < high; depth++) {
        int byte = (unsigned char)text.at[depth];
        low = bisect(low, high, depth, byte);
        high = bisect(low, high, depth, byte + 1);
        while (low < high && low->text.n == depth + 1)
            longest = low++;
    }
    return longest;
}

static sw_status cut_at_added(sw_tokenizer *tokenizer, size_t index, sw_string_view piece,
                              sw_text_place place, sw_ids *ids)
{
    const sw_text_step *step = &tokenizer->steps.at[index];
    size_t done = 0;
    for (size_t at = 0; at < piece.n;) {
        const sw_added_token *token = NULL;
        if (step->starts_added[(unsigned char)piece.at[at]])
            token = match_added(step, sw_string_view_part(piece, at, piece.n));
        if (!token) {
            at++;
            continue;
        }
        size_t stripped = token->strips_left
                              ? sw_utf8_trailing(sw_string_view_part(piece, done, at), sw_is_white_space)
                              : 0;
        SW_TRY(hand_on(tokenizer, index, piece, place, done, at - stripped, ids));
        SW_TRY(sw_ids_add(ids, token->id));
        size_t begin = at - stripped;
        done = at += token->text.n;
        if (token->strips_right)
            done += sw_utf8_leading(sw_string_view_part(piece, at, piece.n), sw_is_white_space);
        if (tokenizer->alignment.visit)
            SW_TRY(
                sw_align_token(&tokenizer->alignment, ids->n - 1, sw_string_view_part(piece, begin, done)));
    }
    return hand_on(tokenizer, index, piece, place, done, piece.n, ids);
}

static sw_status cut_at_matches(sw_tokenizer *tokenizer, size_t index, sw_string_view piece,
                                sw_text_place place, sw_ids *ids)
{
    const sw_text_step *step = &tokenizer->steps.at[index];
    for (size_t done = 0, begin, end; done < piece.n; done = end) {
        SW_TRY(sw_pattern_find(step->pattern, piece, done, &begin, &end));
        if (!step->drops_gaps)
            SW_TRY(hand_on(tokenizer, index, piece, place, done, begin, ids));
        SW_TRY(hand_on(tokenizer, index, piece, place, begin, end, ids));
    }
    return SW_OK;
}

/* ---- The steps in turn ---- */

static sw_status merge_word(sw_tokenizer *tokenizer, sw_string_view word, sw_ids *ids)
{
    size_t first = ids->n;
    SW_TRY(sw_bpe_encode(&tokenizer->bpe, word, ids));
    const sw_alignment *alignment = &tokenizer->alignment;
    return alignment->visit ? sw_align_word(alignment, &tokenizer->bpe, word, ids, first) : SW_OK;
}

static sw_status hand_on_rewritten(sw_tokenizer *tokenizer, size_t index, sw_string_view piece,
                                   sw_text_place place, sw_ids *ids)
{
    sw_text_step *step = &tokenizer->steps.at[index];
    const sw_alignment outer = tokenizer->alignment;
    sw_string_view rewritten = piece;
    SW_TRY(rewrite(step, &rewritten, place));
    if (outer.visit && rewritten.at != piece.at) {
        SW_TRY(sw_align_rewritten(step, piece));
        tokenizer->alignment = (sw_alignment){outer.visit, outer.state, rewritten, &outer, step, piece.at};
    }
    sw_status status = hand_on(tokenizer, index, rewritten, place, 0, rewritten.n, ids);
    tokenizer->alignment = outer;
    return status;
}

static sw_status run_step(sw_tokenizer *tokenizer, size_t index, sw_string_view piece, sw_text_place place,
                          sw_ids *ids)
{
    if (index == tokenizer->steps.n)
        return merge_word(tokenizer, piece, ids);
    sw_text_step *step = &tokenizer->steps.at[index];
    if (step->kind == SW_STEP_ADDED)
        return cut_at_added(tokenizer, index, piece, place, ids);
    if (step->kind == SW_STEP_SPLIT)
        return cut_at_matches(tokenizer, index, piece, place, ids);
    return hand_on_rewritten(tokenizer, index, piece, place, ids);
}

sw_status sw_tokenizer_append(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place, sw_ids *ids)
{
    return text.n > 0 ? run_step(tokenizer, 0, text, place, ids) : SW_OK;
}

sw_status sw_tokenizer_append_visiting(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place,
                                       sw_ids *ids, sw_token_visitor *visit, void *state)
{
    tokenizer->alignment = (sw_alignment){visit, state, .text = text};
    sw_status status = sw_tokenizer_append(tokenizer, text, place, ids);
    tokenizer->alignment = (sw_alignment){0};
    return status;
}

static sw_status keep_offsets(void *state, size_t index, sw_byte_range token)
{
    (void)index;
    sw_byte_ranges *offsets = state;
    SW_TRY(SW_RESERVE(*offsets, offsets->n + 1, "the text"));
    offsets->at[offsets->n++] = token;
    return SW_OK;
}

sw_status sw_tokenizer_append_with_offsets(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place,
                                           sw_ids *ids, sw_byte_ranges *offsets)
{
    return sw_tokenizer_append_visiting(tokenizer, text, place, ids, keep_offsets, offsets);
}

/* ---- A text that goes on ----
 * No rule says where an arbitrary pattern may be cut, so a cut is tried: it holds if the text after it gives
 * the same ids alone as it does in place. That text is long enough that nothing after it reaches the cut. */

enum { LOOKAHEAD_BYTES = 2048, MAX_TRIED_CUTS = 32 };

/* Cuts lie before white space, or where letters, digits or other signs begin; never inside a run of them. */
static bool may_cut_before(const char *at)
{
    unsigned char before = (unsigned char)at[-1], after = (unsigned char)at[0];
    if (after >= 0x80)
        return before == '\n';
    if (isspace(after))
        return !isspace(before);
    return before == '\n' || (isalpha(before) && ispunct(after)) || (isdigit(before) && ispunct(after));
}

sw_status sw_tokenizer_append_start(sw_tokenizer *tokenizer, sw_string_view text, sw_text_place place,
                                    sw_ids *ids, size_t *bytes)
{
    size_t start = ids->n, end = start, n_tried = 0;
    *bytes = 0;
    for (size_t cut = text.n > LOOKAHEAD_BYTES ? text.n - LOOKAHEAD_BYTES : 0;
         cut > 0 && n_tried < MAX_TRIED_CUTS; cut--) {
        if (!may_cut_before(text.at + cut))
            continue;
        if (n_tried++ == 0) {
            SW_TRY(sw_tokenizer_append(tokenizer, text, place, ids));
            end = ids->n;
        }
        ids->n = end;
        SW_TRY(sw_tokenizer_append(tokenizer, sw_string_view_part(text, cut, text.n), SW_MID_PIECE, ids));
        size_t n_after = ids->n - end;
        if (n_after > 0 && n_after <= end - start &&
            memcmp(ids->at + end - n_after, ids->at + end, n_after * sizeof *ids->at) == 0) {
            ids->n = end - n_after;
            *bytes = cut;
            return SW_OK;
        }
    }
    ids->n = start;
    return SW_OK;
}

/* ---- The public call ---- */

static sw_status append_ids(sw_ids *ids, const sw_ids *more)
{
    SW_EACH (id, *more)
        SW_TRY(sw_ids_add(ids, *id));
    return SW_OK;
}

sw_status sw_tokenizer_encode(sw_tokenizer *tokenizer, const char *text, size_t bytes, bool framed,
                              const int32_t **ids, size_t *n_ids)
{
    SW_AS_GUEST;
    if (!tokenizer || (!text && bytes > 0) || !ids || !n_ids)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tokenizer_encode: tokenizer, text, ids or n_ids is NULL");
    size_t valid = sw_utf8_valid_bytes((sw_string_view){text, bytes});
    if (valid < bytes)
        return sw_fail(SW_ERR_FORMAT, "the text is not valid UTF-8 at byte %zu, which is 0x%02x", valid,
                       (unsigned char)text[valid]);
    sw_ids *result = &tokenizer->ids;
    result->n = 0;
    SW_TRY(SW_RESERVE(*result, 1, "the text"));
    if (framed)
        SW_TRY(append_ids(result, &tokenizer->before));
    SW_TRY(sw_tokenizer_append(tokenizer, (sw_string_view){text, bytes}, SW_TEXT_START, result));
    if (framed)
        SW_TRY(append_ids(result, &tokenizer->after));
    *ids = result->at;
    *n_ids = result->n;
    return SW_OK;
}

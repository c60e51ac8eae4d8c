/* Which bytes of the caller's text each token stands for. */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>

/* The bytes of the caller's text that a piece came from, widened to whole characters. It is not empty. */
static sw_byte_range origin_of(const sw_alignment *alignment, sw_span piece)
{
    size_t begin = (size_t)(piece.at - alignment->text.at), end = begin + piece.n;
    if (alignment->origins)
        return (sw_byte_range){alignment->origins[begin].begin, alignment->origins[end - 1].end};
    while (begin > 0 && sw_utf8_continues(alignment->text.at[begin]))
        begin--;
    while (end < alignment->text.n && sw_utf8_continues(alignment->text.at[end]))
        end++;
    return (sw_byte_range){begin, end};
}

static sw_span character_at(sw_span text, size_t at)
{
    return (sw_span){text.at + at, sw_utf8_length(text.at[at])};
}

sw_status sw_align_token(sw_alignment *alignment, sw_span piece)
{
    return SW_PUSH(*alignment->offsets, origin_of(alignment, piece)) ? SW_OK
                                                                     : sw_fail_memory("token offsets");
}

/* ---- The tokens of a word ----
 * Each function finds a token's bytes at or after `from`. It passes over what the vocabulary has no token
 * for, which the encoder has dropped. */

static sw_byte_range find_spelling(const sw_bpe *bpe, sw_span word, size_t from, sw_span spelling)
{
    sw_byte_range found = {from, from};
    for (size_t at = 0; at < spelling.n && found.end < word.n; at += sw_utf8_length(spelling.at[at])) {
        char byte;
        sw_span wanted = character_at(spelling, at);
        if (bpe->byte_level) {
            byte = sw_unspell_byte(wanted.at);
            wanted = (sw_span){&byte, 1};
        }
        size_t place = word.at[found.end] == *wanted.at && wanted.n == 1
                           ? found.end
                           : sw_span_find(word, found.end, wanted);
        if (at == 0)
            found.begin = place;
        found.end = place < word.n ? place + wanted.n : word.n;
    }
    return found;
}

/* Returns how many bytes the word's next unknown token stands for. `searched` moves past them. */
static size_t measure_unknown(const sw_bpe *bpe, sw_span word, size_t *searched)
{
    size_t bytes = 0;
    while (*searched < word.n && (bytes == 0 || bpe->fuse_unknown)) {
        sw_span character = character_at(word, *searched);
        bool is_known = sw_vocabulary_find(&bpe->vocabulary, character) != SW_NO_TOKEN;
        if (is_known && bytes > 0)
            break;
        if (!is_known && !sw_bpe_has_byte_tokens(bpe, character))
            bytes += character.n;
        *searched += character.n;
    }
    return bytes;
}

static bool is_byte_token(const sw_bpe *bpe, int32_t id)
{
    for (size_t byte = 0; byte < SW_COUNT(bpe->byte_tokens); byte++)
        if (bpe->byte_tokens[byte] == id)
            return true;
    return false;
}

/* Byte tokens may have overtaken an unknown token. As in `tokenizers`, each of them then takes the next bytes
 * of the word, as many as it stands for. */
static sw_byte_range find_token(const sw_bpe *bpe, sw_span word, size_t from, int32_t id, size_t *searched)
{
    sw_span spelling = sw_vocabulary_spelling(&bpe->vocabulary, id);
    if (sw_span_starts(sw_span_part(word, from, word.n), spelling))
        return find_spelling(bpe, word, from, spelling);
    if (id == bpe->unknown) {
        size_t bytes = bpe->byte_level ? 1 : measure_unknown(bpe, word, searched);
        return (sw_byte_range){from, from + bytes < word.n ? from + bytes : word.n};
    }
    if (sw_span_starts(spelling, sw_span_of("<0x")) && is_byte_token(bpe, id))
        return (sw_byte_range){from, from + 1};
    return find_spelling(bpe, word, from, spelling);
}

sw_status sw_align_word(sw_alignment *alignment, const sw_bpe *bpe, sw_span word, const int32_t *ids,
                        size_t n_ids)
{
    sw_byte_range found = {0, 0};
    for (size_t i = 0, searched = 0; i < n_ids; i++) {
        if (found.end < word.n)
            found = find_token(bpe, word, found.end, ids[i], &searched);
        size_t begin = found.begin < found.end ? found.begin : word.n - 1;
        SW_TRY(sw_align_token(alignment, sw_span_part(word, begin, found.end > begin ? found.end : word.n)));
    }
    return SW_OK;
}

/* ---- Rewritten pieces ----
 * Each function fills step->origins, which has room for the whole of step->rewritten. */

/* Says that the next `bytes` of the result came from `source`. */
static void derive(const sw_alignment *alignment, sw_text_step *step, size_t bytes, sw_span source)
{
    sw_byte_range origin = origin_of(alignment, source);
    for (size_t i = 0; i < bytes && step->origins.n < step->rewritten.n; i++)
        step->origins.at[step->origins.n++] = origin;
}

static void keep(const sw_alignment *alignment, sw_text_step *step, sw_span source)
{
    for (size_t at = 0; at < source.n; at++)
        derive(alignment, step, 1, (sw_span){source.at + at, 1});
}

static void align_replaced(const sw_alignment *alignment, sw_text_step *step, sw_span piece)
{
    for (size_t done = 0, found; done < piece.n; done = found + step->from.n) {
        found = sw_span_find(piece, done, SW_SPAN(step->from));
        keep(alignment, step, sw_span_part(piece, done, found));
        if (found < piece.n)
            derive(alignment, step, step->to.n, (sw_span){piece.at + found, step->from.n});
    }
}

/* Finds the shortest start of `source` whose normal form begins `result`, and leaves that form in `normal`.
 * After a few characters it doubles its tries, so that a long run of marks takes linear time. */
static sw_status find_composed(sw_span source, sw_span result, sw_bytes *normal, size_t *bytes)
{
    enum { USUAL_BYTES = 32 };
    for (*bytes = 0; *bytes < source.n;) {
        size_t least = *bytes < USUAL_BYTES ? *bytes + 1 : 2 * *bytes;
        while (*bytes < least && *bytes < source.n)
            *bytes += sw_utf8_length(source.at[*bytes]);
        normal->n = 0;
        SW_TRY(sw_utf8_append_nfc(normal, sw_span_part(source, 0, *bytes)));
        if (sw_span_starts(result, SW_SPAN(*normal)))
            break;
    }
    return SW_OK;
}

static sw_status align_composed(const sw_alignment *alignment, sw_text_step *step, sw_span piece,
                                sw_bytes *normal)
{
    for (size_t done = 0, bytes; done < piece.n; done += bytes) {
        sw_span result = sw_span_part(SW_SPAN(step->rewritten), step->origins.n, step->rewritten.n);
        size_t result_bytes = bytes = sw_utf8_length(piece.at[done]);
        if (!sw_span_starts(result, character_at(piece, done))) {
            SW_TRY(find_composed(sw_span_part(piece, done, piece.n), result, normal, &bytes));
            result_bytes = normal->n;
        }
        derive(alignment, step, result_bytes, (sw_span){piece.at + done, bytes});
    }
    derive(alignment, step, step->rewritten.n, sw_span_part(piece, piece.n - 1, piece.n));
    return SW_OK;
}

sw_status sw_align_rewritten(sw_alignment *alignment, sw_text_step *step, sw_span piece)
{
    sw_byte_ranges *origins = &step->origins;
    origins->n = 0;
    if (!sw_list_reserve(&origins->at, &origins->capacity, step->rewritten.n + 1, sizeof *origins->at))
        return sw_fail_memory("token offsets");
    sw_status status = SW_OK;
    if (step->kind == SW_STEP_REPLACE) {
        align_replaced(alignment, step, piece);
    } else if (step->kind == SW_STEP_PREFIX) {
        derive(alignment, step, step->to.n, character_at(piece, 0));
        keep(alignment, step, piece);
    } else {
        sw_bytes normal = {0};
        status = align_composed(alignment, step, piece, &normal);
        free(normal.at);
    }
    alignment->text = SW_SPAN(step->rewritten);
    alignment->origins = origins->at;
    return status;
}

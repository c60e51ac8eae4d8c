/* Which bytes of the caller's text each token stands for. */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>

/* The bytes of a piece that one byte of its rewritten form came from. */
static sw_byte_range source_of(const sw_text_step *step, size_t at)
{
    size_t low = 0, high = step->edits.n; /* ends as the number of edits that begin at or before `at` */
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (step->edits.at[middle].begin <= at)
            low = middle + 1;
        else
            high = middle;
    }
    const sw_edit last = low > 0 ? step->edits.at[low - 1] : (sw_edit){0};
    if (at < last.end)
        return (sw_byte_range){last.source_begin, last.source_end};
    size_t kept = last.source_end + (at - last.end);
    return (sw_byte_range){kept, kept + 1};
}

/* The bytes of the caller's text that a piece came from, widened to whole characters. It is not empty. */
static sw_byte_range origin_of(const sw_alignment *alignment, sw_string_view piece)
{
    size_t begin = (size_t)(piece.at - alignment->text.at), end = begin + piece.n;
    if (alignment->outer) {
        begin = source_of(alignment->step, begin).begin;
        end = source_of(alignment->step, end - 1).end;
        return origin_of(alignment->outer, (sw_string_view){alignment->source + begin, end - begin});
    }
    while (begin > 0 && sw_utf8_continues(alignment->text.at[begin]))
        begin--;
    while (end < alignment->text.n && sw_utf8_continues(alignment->text.at[end]))
        end++;
    return (sw_byte_range){begin, end};
}

static sw_string_view character_at(sw_string_view text, size_t at)
{
    return (sw_string_view){text.at + at, sw_utf8_length(text.at[at])};
}

sw_status sw_align_token(const sw_alignment *alignment, size_t index, sw_string_view piece)
{
    return alignment->visit(alignment->state, index, origin_of(alignment, piece));
}

/* ---- The tokens of a word ----
 * Each function finds a token's bytes at or after `from`. It passes over what the vocabulary has no token
 * for, which the encoder has dropped. */

static sw_byte_range find_spelling(const sw_bpe *bpe, sw_string_view word, size_t from,
                                   sw_string_view spelling)
{
    sw_byte_range found = {from, from};
    for (size_t at = 0; at < spelling.n && found.end < word.n; at += sw_utf8_length(spelling.at[at])) {
        char byte;
        sw_string_view wanted = character_at(spelling, at);
        if (bpe->byte_level) {
            byte = sw_unspell_byte(wanted.at);
            wanted = (sw_string_view){&byte, 1};
        }
        size_t place = word.at[found.end] == *wanted.at && wanted.n == 1
                           ? found.end
                           : sw_string_view_find(word, found.end, wanted);
        if (at == 0)
            found.begin = place;
        found.end = place < word.n ? place + wanted.n : word.n;
    }
    return found;
}

/* Returns how many bytes the word's next unknown token stands for. `searched` moves past them. */
static size_t measure_unknown(const sw_bpe *bpe, sw_string_view word, size_t *searched)
{
    size_t bytes = 0;
    while (*searched < word.n && (bytes == 0 || bpe->fuse_unknown)) {
        sw_string_view character = character_at(word, *searched);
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
static sw_byte_range find_token(const sw_bpe *bpe, sw_string_view word, size_t from, int32_t id,
                                size_t *searched)
{
    sw_string_view spelling = sw_vocabulary_spelling(&bpe->vocabulary, id);
    if (sw_string_view_starts(sw_string_view_part(word, from, word.n), spelling))
        return find_spelling(bpe, word, from, spelling);
    if (id == bpe->unknown) {
        size_t bytes = bpe->byte_level ? 1 : measure_unknown(bpe, word, searched);
        return (sw_byte_range){from, from + bytes < word.n ? from + bytes : word.n};
    }
    if (sw_string_view_starts(spelling, sw_string_view_of("<0x")) && is_byte_token(bpe, id))
        return (sw_byte_range){from, from + 1};
    return find_spelling(bpe, word, from, spelling);
}

sw_status sw_align_word(const sw_alignment *alignment, const sw_bpe *bpe, sw_string_view word,
                        const sw_ids *ids, size_t first)
{
    sw_byte_range found = {0, 0};
    for (size_t i = first, searched = 0; i < ids->n; i++) {
        if (found.end < word.n)
            found = find_token(bpe, word, found.end, ids->at[i], &searched);
        size_t begin = found.begin < found.end ? found.begin : word.n - 1;
        SW_TRY(sw_align_token(alignment, i,
                              sw_string_view_part(word, begin, found.end > begin ? found.end : word.n)));
    }
    return SW_OK;
}

/* ---- Rewritten pieces ---- */

static sw_status add_edit(sw_text_step *step, size_t at, size_t bytes, sw_byte_range source)
{
    SW_TRY(SW_RESERVE(step->edits, step->edits.n + 1, "the text"));
    step->edits.at[step->edits.n++] =
        (sw_edit){(uint32_t)at, (uint32_t)(at + bytes), (uint32_t)source.begin, (uint32_t)source.end};
    return SW_OK;
}

static sw_status align_replaced(sw_text_step *step, sw_string_view piece)
{
    for (size_t done = 0, at = 0, found;
         (found = sw_string_view_find(piece, done, SW_STRING_VIEW(step->from))) < piece.n;) {
        at += found - done;
        done = found + step->from.n;
        SW_TRY(add_edit(step, at, step->to.n, (sw_byte_range){found, done}));
        at += step->to.n;
    }
    return SW_OK;
}

/* Finds the shortest start of `source` whose normal form begins `result`, and leaves that form in `normal`.
 * After a few characters it doubles its tries, so that a long run of marks takes linear time. */
static sw_status find_composed(sw_string_view source, sw_string_view result, sw_bytes *normal, size_t *bytes)
{
    enum { USUAL_BYTES = 32 };
    for (*bytes = 0; *bytes < source.n;) {
        size_t least = *bytes < USUAL_BYTES ? *bytes + 1 : 2 * *bytes;
        while (*bytes < least && *bytes < source.n)
            *bytes += sw_utf8_length(source.at[*bytes]);
        normal->n = 0;
        SW_TRY(sw_utf8_append_nfc(normal, sw_string_view_part(source, 0, *bytes)));
        if (sw_string_view_starts(result, SW_STRING_VIEW(*normal)))
            break;
    }
    return SW_OK;
}

static sw_status align_composed(sw_text_step *step, sw_string_view piece, sw_bytes *normal)
{
    size_t at = 0;
    for (size_t done = 0, bytes; done < piece.n; done += bytes) {
        sw_string_view result = sw_string_view_part(SW_STRING_VIEW(step->rewritten), at, step->rewritten.n);
        size_t result_bytes = bytes = sw_utf8_length(piece.at[done]);
        if (!sw_string_view_starts(result, character_at(piece, done))) {
            SW_TRY(find_composed(sw_string_view_part(piece, done, piece.n), result, normal, &bytes));
            result_bytes = normal->n;
            SW_TRY(add_edit(step, at, result_bytes, (sw_byte_range){done, done + bytes}));
        }
        at += result_bytes;
    }
    return add_edit(step, at, step->rewritten.n, (sw_byte_range){piece.n - 1, piece.n});
}

sw_status sw_align_rewritten(sw_text_step *step, sw_string_view piece)
{
    if (piece.n > INT32_MAX || step->rewritten.n > INT32_MAX)
        return sw_fail(SW_ERR_FORMAT, "the text of an example is longer than the limit of 2 GiB; split it");
    step->edits.n = 0;
    if (step->kind == SW_STEP_REPLACE)
        return align_replaced(step, piece);
    size_t first_bytes = character_at(piece, 0).n;
    if (step->kind == SW_STEP_PREFIX)
        return add_edit(step, 0, step->to.n + first_bytes, (sw_byte_range){0, first_bytes});
    sw_bytes normal = {0};
    sw_status status = align_composed(step, piece, &normal);
    free(normal.at);
    return status;
}

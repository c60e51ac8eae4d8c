#include "formats/tokenizer/bpe.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>

enum { NONE = -1, MAX_WORD_BYTES = 1 << 29, WINDOW_BYTES = 4096 };

/* A token of the word, in a doubly linked list. */
typedef struct symbol {
    int32_t id, previous, next;
    const sw_merge *merge; /* with the next one, or NULL */
} symbol;

/* The queue of merges is a heap of runs, each a list of rising positions of one rank. In a trained vocabulary
 * all pairs of a kind arise in one pass from left to right, so the heap holds one run a rank however long
 * the word is, and the time is linear. */
typedef struct candidate {
    int32_t position, next;
} candidate;

typedef struct run {
    uint64_t order; /* the rank, then the first candidate's position */
    int32_t first;
} run;

/* Most words of a text have come before. The cache keeps the latest for each hash, in one cache line. */
enum { CACHED_WORDS = 1 << 16, CACHED_BYTES = 26, CACHED_IDS = 9 };

typedef struct cached_word {
    int32_t ids[CACHED_IDS];
    uint8_t n_ids, bytes;
    char text[CACHED_BYTES];
} cached_word;

typedef struct sw_bpe_workspace {
    cached_word cache[CACHED_WORDS];
    sw_bytes spelling;
    sw_ids unmerged; /* the tokens of the characters that have been read and are not yet merged for good */
    SW_LIST(symbol) symbols;
    SW_LIST(candidate) candidates;
    SW_LIST(run) heap;
    int32_t run_ends[]; /* by rank: the last candidate of its newest run plus one, or zero */
} workspace;

void sw_bpe_close(sw_bpe *bpe)
{
    sw_vocabulary_close(&bpe->vocabulary);
    if (!bpe->workspace)
        return;
    free(bpe->workspace->spelling.at);
    free(bpe->workspace->unmerged.at);
    free(bpe->workspace->symbols.at);
    free(bpe->workspace->candidates.at);
    free(bpe->workspace->heap.at);
    free(bpe->workspace);
    bpe->workspace = NULL;
}

/* ---- The queue ---- */

/* The lists have room: each symbol is offered once, and each merge offers two more. */
static void enqueue(workspace *work, uint32_t rank, int32_t position)
{
    int32_t fresh = (int32_t)work->candidates.n, last = work->run_ends[rank] - 1;
    work->candidates.at[work->candidates.n++] = (candidate){position, NONE};
    work->run_ends[rank] = fresh + 1;
    if (last != NONE && work->candidates.at[last].position <= position) {
        work->candidates.at[last].next = fresh;
        return;
    }
    run rising = {(uint64_t)rank << 32 | (uint32_t)position, fresh};
    size_t i = work->heap.n++;
    for (; i > 0 && work->heap.at[(i - 1) / 2].order > rising.order; i = (i - 1) / 2)
        work->heap.at[i] = work->heap.at[(i - 1) / 2];
    work->heap.at[i] = rising;
}

static int32_t dequeue(workspace *work, uint32_t *rank)
{
    run *heap = work->heap.at, sinking;
    candidate taken = work->candidates.at[heap->first];
    *rank = (uint32_t)(heap->order >> 32);
    if (work->run_ends[*rank] == heap->first + 1)
        work->run_ends[*rank] = 0;
    if (taken.next == NONE)
        sinking = heap[--work->heap.n];
    else
        sinking =
            (run){(uint64_t)*rank << 32 | (uint32_t)work->candidates.at[taken.next].position, taken.next};

    size_t i = 0;
    for (size_t child; (child = 2 * i + 1) < work->heap.n; i = child) {
        child += child + 1 < work->heap.n && heap[child + 1].order < heap[child].order;
        if (sinking.order <= heap[child].order)
            break;
        heap[i] = heap[child];
    }
    heap[i] = sinking;
    return taken.position;
}

/* ---- Characters to tokens ---- */

bool sw_bpe_has_byte_tokens(const sw_bpe *bpe, sw_string_view character)
{
    for (size_t i = 0; i < character.n; i++)
        if (bpe->byte_tokens[(unsigned char)character.at[i]] == SW_NO_TOKEN)
            return false;
    return true;
}

typedef struct word_reader {
    sw_string_view rest;
    bool unknown_waits;
} word_reader;

/* Gives the text as the vocabulary writes it. */
static sw_status spell(const sw_bpe *bpe, sw_string_view *text)
{
    sw_bytes *spelling = &bpe->workspace->spelling;
    if (!bpe->byte_level)
        return SW_OK;
    spelling->n = 0;
    SW_TRY(sw_spell_bytes(spelling, *text));
    *text = SW_STRING_VIEW(*spelling);
    return SW_OK;
}

/* Adds the tokens of about `bytes` more of the word to the unmerged ones. As in `tokenizers`, an unknown
 * token waits for the next known character, so byte tokens overtake it. */
static sw_status read_characters(const sw_bpe *bpe, word_reader *word, size_t bytes)
{
    sw_string_view text = {word->rest.at, bytes < word->rest.n ? bytes : word->rest.n};
    while (text.n < word->rest.n && sw_utf8_continues(text.at[text.n]))
        text.n++;
    word->rest = sw_string_view_part(word->rest, text.n, word->rest.n);
    SW_TRY(spell(bpe, &text));
    sw_ids *ids = &bpe->workspace->unmerged;
    SW_TRY(SW_RESERVE(*ids, ids->n + text.n + 1, "the text"));
    for (size_t at = 0; at < text.n; at += sw_utf8_length(text.at[at])) {
        sw_string_view character = {text.at + at, sw_utf8_length(text.at[at])};
        int32_t id = sw_vocabulary_find(&bpe->vocabulary, character);
        if (id != SW_NO_TOKEN) {
            if (word->unknown_waits)
                ids->at[ids->n++] = bpe->unknown;
            ids->at[ids->n++] = id;
            word->unknown_waits = false;
        } else if (sw_bpe_has_byte_tokens(bpe, character)) {
            for (size_t i = 0; i < character.n; i++)
                ids->at[ids->n++] = bpe->byte_tokens[(unsigned char)character.at[i]];
        } else if (bpe->unknown != SW_NO_TOKEN) {
            if (word->unknown_waits && !bpe->fuse_unknown)
                ids->at[ids->n++] = bpe->unknown;
            word->unknown_waits = true;
        }
    }
    if (word->rest.n == 0 && word->unknown_waits)
        ids->at[ids->n++] = bpe->unknown;
    return SW_OK;
}

/* ---- Merging ---- */

/* Looks up the pair that starts at `position`. A candidate whose pair has changed since is passed over. */
static void offer_pair(const sw_bpe *bpe, int32_t position)
{
    workspace *work = bpe->workspace;
    symbol *left = &work->symbols.at[position];
    left->merge = NULL;
    if ((size_t)left->next < work->symbols.n)
        left->merge = sw_vocabulary_merge(&bpe->vocabulary, left->id, work->symbols.at[left->next].id);
    if (left->merge)
        enqueue(work, left->merge->rank, position);
}

/* Merges the unmerged tokens into the symbols, as if they were a whole word. */
static sw_status merge_symbols(const sw_bpe *bpe)
{
    workspace *work = bpe->workspace;
    work->symbols.n = work->candidates.n = 0;
    SW_TRY(SW_RESERVE(work->symbols, work->unmerged.n, "the text"));
    SW_TRY(SW_RESERVE(work->candidates, 3 * work->unmerged.n, "the text"));
    SW_TRY(SW_RESERVE(work->heap, 3 * work->unmerged.n, "the text"));
    work->symbols.n = work->unmerged.n;
    symbol *symbols = work->symbols.at;
    int32_t n = (int32_t)work->symbols.n;
    for (int32_t position = 0; position < n; position++)
        symbols[position] = (symbol){work->unmerged.at[position], position - 1, position + 1, NULL};
    for (int32_t position = 0; position < n; position++)
        offer_pair(bpe, position);
    while (work->heap.n > 0) {
        uint32_t rank;
        int32_t position = dequeue(work, &rank);
        symbol *left = &symbols[position];
        if (!left->merge || left->merge->rank != rank)
            continue;
        symbols[left->next].merge = NULL;
        left->id = left->merge->result;
        left->next = symbols[left->next].next;
        if (left->next < n)
            symbols[left->next].previous = position;
        if (left->previous != NONE)
            offer_pair(bpe, left->previous);
        offer_pair(bpe, position);
    }
    return SW_OK;
}

/* ---- Words ----
 * Merging takes about a hundred bytes for each character, so a long word is merged in windows.
 *
 * That is exact. Until a merge crosses the boundary between two tokens, each is made as it would be alone,
 * and whether one does depends on those two only. So a list of tokens is the word's encoding if each pair of
 * neighbours also comes out side by side in some other text. Each window therefore starts with the last token
 * that the one before has settled on, and must give that token again. */

/* Appends the tokens that lie well before the window's end, but for the last of them, with which the next
 * window starts. Returns that token's length. */
static size_t settle(workspace *work, bool is_last, sw_ids *ids)
{
    const symbol *symbols = work->symbols.at;
    size_t n = work->symbols.n, at = 0;
    for (; at < n; at = (size_t)symbols[at].next) {
        size_t next = (size_t)symbols[at].next;
        if (!is_last && (next == n || (size_t)symbols[next].next > n - n / 8))
            break;
        ids->at[ids->n++] = symbols[at].id;
    }
    work->unmerged.n = n - at;
    if (at == n)
        return 0;
    memmove(work->unmerged.at, work->unmerged.at + at, (n - at) * sizeof *work->unmerged.at);
    return (size_t)symbols[at].next - at;
}

/* `holds` is false if what follows a window has changed a token that was settled on, or a token fills one. */
static sw_status encode_in_windows(const sw_bpe *bpe, sw_string_view text, size_t window_bytes, sw_ids *ids,
                                   bool *holds)
{
    workspace *work = bpe->workspace;
    word_reader word = {.rest = text};
    work->unmerged.n = 0;
    for (size_t first_length = 0; word.rest.n > 0;) {
        SW_TRY(read_characters(bpe, &word, window_bytes));
        SW_TRY(merge_symbols(bpe));
        *holds = first_length == 0 || (size_t)work->symbols.at[0].next == first_length;
        if (!*holds)
            return SW_OK;
        SW_TRY(SW_RESERVE(*ids, ids->n + work->symbols.n, "the text"));
        size_t n_before = ids->n, length = settle(work, word.rest.n == 0, ids);
        first_length = ids->n > n_before ? length : first_length;
        *holds = work->unmerged.n <= window_bytes;
        if (!*holds)
            return SW_OK;
    }
    return SW_OK;
}

static sw_status encode_afresh(const sw_bpe *bpe, sw_string_view word, sw_ids *ids)
{
    if (bpe->ignore_merges && word.n <= bpe->vocabulary.longest_bytes) {
        sw_string_view spelling = word;
        SW_TRY(spell(bpe, &spelling));
        int32_t whole = sw_vocabulary_find(&bpe->vocabulary, spelling);
        if (whole != SW_NO_TOKEN)
            return sw_ids_add(ids, whole);
    }
    const size_t start = ids->n;
    for (size_t window_bytes = bpe->window_bytes ? bpe->window_bytes : WINDOW_BYTES;; window_bytes *= 4) {
        bool holds = true;
        ids->n = start;
        SW_TRY(encode_in_windows(bpe, word, window_bytes, ids, &holds));
        if (holds)
            return SW_OK;
    }
}

static sw_status encode_cached(const sw_bpe *bpe, sw_string_view word, sw_ids *ids)
{
    SW_TRY(SW_RESERVE(*ids, ids->n + CACHED_IDS, "the text"));
    cached_word *entry = &bpe->workspace->cache[sw_hash_spelling(word) % CACHED_WORDS];
    size_t start = ids->n;
    if (sw_string_view_equals((sw_string_view){entry->text, entry->bytes}, word)) {
        memcpy(ids->at + start, entry->ids, sizeof entry->ids);
        ids->n += entry->n_ids;
        return SW_OK;
    }
    SW_TRY(encode_afresh(bpe, word, ids));
    if (ids->n - start <= CACHED_IDS) {
        entry->n_ids = (uint8_t)(ids->n - start);
        entry->bytes = (uint8_t)word.n;
        memcpy(entry->ids, ids->at + start, entry->n_ids * sizeof *ids->at);
        memcpy(entry->text, word.at, word.n);
    }
    return SW_OK;
}

sw_status sw_bpe_encode(sw_bpe *bpe, sw_string_view word, sw_ids *ids)
{
    if (word.n > MAX_WORD_BYTES)
        return sw_fail(SW_ERR_FORMAT, "a word has %zu bytes; the limit is %d", word.n, MAX_WORD_BYTES);
    if (!bpe->workspace)
        bpe->workspace = calloc(1, sizeof(workspace) + (bpe->vocabulary.n_merges + 1) * sizeof(int32_t));
    if (!bpe->workspace)
        return sw_fail_memory("tokenizing a word");
    return (word.n <= CACHED_BYTES ? encode_cached : encode_afresh)(bpe, word, ids);
}

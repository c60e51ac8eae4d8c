#include "formats/tokenizer/bpe.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>

enum { NONE = -1, MAX_WORD_BYTES = 1 << 29 };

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
    SW_LIST(symbol) symbols;
    SW_LIST(candidate) candidates;
    SW_LIST(run) heap;
    int32_t run_ends[]; /* by rank: the last candidate of its newest run plus one, or zero */
} workspace;

static void drop_workspace(sw_bpe *bpe)
{
    if (!bpe->workspace)
        return;
    free(bpe->workspace->spelling.at);
    free(bpe->workspace->symbols.at);
    free(bpe->workspace->candidates.at);
    free(bpe->workspace->heap.at);
    free(bpe->workspace);
    bpe->workspace = NULL;
}

void sw_bpe_close(sw_bpe *bpe)
{
    drop_workspace(bpe);
    sw_vocabulary_close(&bpe->vocabulary);
}

/* ---- The queue ---- */

static bool enqueue(workspace *work, uint32_t rank, int32_t position)
{
    int32_t fresh = (int32_t)work->candidates.n, last = work->run_ends[rank] - 1;
    if (!SW_PUSH(work->candidates, (candidate){position, NONE}))
        return false;
    work->run_ends[rank] = fresh + 1;
    if (last != NONE && work->candidates.at[last].position <= position) {
        work->candidates.at[last].next = fresh;
        return true;
    }
    run rising = {(uint64_t)rank << 32 | (uint32_t)position, fresh};
    size_t i = work->heap.n;
    if (!SW_PUSH(work->heap, rising))
        return false;
    for (; i > 0 && work->heap.at[(i - 1) / 2].order > rising.order; i = (i - 1) / 2)
        work->heap.at[i] = work->heap.at[(i - 1) / 2];
    work->heap.at[i] = rising;
    return true;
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

/* ---- Merging ----
 * Each of these is false if memory ran out. */

static bool push_symbol(workspace *work, int32_t id)
{
    return SW_PUSH(work->symbols,
                   (symbol){id, (int32_t)work->symbols.n - 1, (int32_t)work->symbols.n + 1, NULL});
}

bool sw_bpe_has_byte_tokens(const sw_bpe *bpe, sw_span character)
{
    for (size_t i = 0; i < character.n; i++)
        if (bpe->byte_tokens[(unsigned char)character.at[i]] == SW_NO_TOKEN)
            return false;
    return true;
}

/* As in `tokenizers`, an unknown token waits for the next known character, so byte tokens overtake it. */
static bool make_symbols(const sw_bpe *bpe, sw_span word)
{
    workspace *work = bpe->workspace;
    bool ok = true, unknown_waits = false;
    work->symbols.n = 0;
    for (size_t at = 0; ok && at < word.n; at += sw_utf8_length(word.at[at])) {
        sw_span character = {word.at + at, sw_utf8_length(word.at[at])};
        int32_t id = sw_vocabulary_find(&bpe->vocabulary, character);
        if (id != SW_NO_TOKEN) {
            ok = (!unknown_waits || push_symbol(work, bpe->unknown)) && push_symbol(work, id);
            unknown_waits = false;
        } else if (sw_bpe_has_byte_tokens(bpe, character)) {
            for (size_t i = 0; ok && i < character.n; i++)
                ok = push_symbol(work, bpe->byte_tokens[(unsigned char)character.at[i]]);
        } else if (bpe->unknown != SW_NO_TOKEN) {
            ok = !unknown_waits || bpe->fuse_unknown || push_symbol(work, bpe->unknown);
            unknown_waits = true;
        }
    }
    return ok && (!unknown_waits || push_symbol(work, bpe->unknown));
}

/* Looks up the pair that starts at `position`. A candidate whose pair has changed since is passed over. */
static bool offer_pair(const sw_bpe *bpe, int32_t position)
{
    workspace *work = bpe->workspace;
    symbol *left = &work->symbols.at[position];
    left->merge = NULL;
    if ((size_t)left->next < work->symbols.n)
        left->merge = sw_vocabulary_merge(&bpe->vocabulary, left->id, work->symbols.at[left->next].id);
    return !left->merge || enqueue(work, left->merge->rank, position);
}

static bool merge_symbols(const sw_bpe *bpe)
{
    workspace *work = bpe->workspace;
    symbol *symbols = work->symbols.at;
    int32_t n = (int32_t)work->symbols.n;
    bool ok = true;
    work->candidates.n = 0;
    for (int32_t position = 0; ok && position < n; position++)
        ok = offer_pair(bpe, position);
    while (ok && work->heap.n > 0) {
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
        ok = (left->previous == NONE || offer_pair(bpe, left->previous)) && offer_pair(bpe, position);
    }
    return ok;
}

static bool encode_afresh(const sw_bpe *bpe, sw_span word, sw_ids *ids)
{
    workspace *work = bpe->workspace;
    if (bpe->byte_level) {
        work->spelling.n = 0;
        if (sw_spell_bytes(&work->spelling, word) != SW_OK)
            return false;
        word = SW_SPAN(work->spelling);
    }
    int32_t whole = bpe->ignore_merges ? sw_vocabulary_find(&bpe->vocabulary, word) : SW_NO_TOKEN;
    if (whole != SW_NO_TOKEN)
        return SW_PUSH(*ids, whole);

    bool ok = make_symbols(bpe, word) && merge_symbols(bpe);
    for (size_t i = 0; ok && i < work->symbols.n; i = (size_t)work->symbols.at[i].next)
        ok = SW_PUSH(*ids, work->symbols.at[i].id);
    return ok;
}

static bool encode_cached(const sw_bpe *bpe, sw_span word, sw_ids *ids)
{
    if (ids->n + CACHED_IDS > ids->capacity &&
        !sw_list_reserve(&ids->at, &ids->capacity, ids->n + CACHED_IDS, sizeof *ids->at))
        return false;
    cached_word *entry = &bpe->workspace->cache[sw_hash_spelling(word) % CACHED_WORDS];
    size_t start = ids->n;
    if (sw_span_equals((sw_span){entry->text, entry->bytes}, word)) {
        memcpy(ids->at + start, entry->ids, sizeof entry->ids);
        ids->n += entry->n_ids;
        return true;
    }
    if (!encode_afresh(bpe, word, ids))
        return false;
    if (ids->n - start <= CACHED_IDS) {
        entry->n_ids = (uint8_t)(ids->n - start);
        entry->bytes = (uint8_t)word.n;
        memcpy(entry->ids, ids->at + start, entry->n_ids * sizeof *ids->at);
        memcpy(entry->text, word.at, word.n);
    }
    return true;
}

sw_status sw_bpe_encode(sw_bpe *bpe, sw_span word, sw_ids *ids)
{
    if (word.n > MAX_WORD_BYTES)
        return sw_fail(SW_ERR_FORMAT, "a word has %zu bytes; the limit is %d", word.n, MAX_WORD_BYTES);
    if (!bpe->workspace)
        bpe->workspace = calloc(1, sizeof(workspace) + (bpe->vocabulary.n_merges + 1) * sizeof(int32_t));
    if (bpe->workspace && (word.n <= CACHED_BYTES ? encode_cached : encode_afresh)(bpe, word, ids))
        return SW_OK;
    drop_workspace(bpe);
    return sw_fail_memory("tokenizing a word");
}

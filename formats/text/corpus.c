#include "formats/text/corpus.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/files/records.h"
#include "formats/source.h"
#include "formats/text/messages.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Start and end tokens ---- */

static sw_status insert_ids(sw_ids *ids, size_t place, const int32_t *more, size_t n)
{
    if (n == 0)
        return SW_OK;
    SW_TRY(SW_RESERVE(*ids, ids->n + n, "the text"));
    memmove(ids->at + place + n, ids->at + place, (ids->n - place) * sizeof *ids->at);
    memcpy(ids->at + place, more, n * sizeof *more);
    ids->n += n;
    return SW_OK;
}

static sw_status check_end_token(const sw_corpus *corpus, const char *remedy)
{
    if (corpus->tokenizer->end != SW_NO_TOKEN)
        return SW_OK;
    return sw_fail(SW_ERR_FORMAT,
                   "'%s' has no end token: its tokenizer has no eos_token, and its config.json no "
                   "eos_token_id; add one%s",
                   corpus->model.folder, remedy);
}

/* Puts the start token before a text's ids, unless they begin with it. Where the tokenizer adds none and the
 * first id `needs_context` to be a target, the end token takes its place. */
static sw_status add_start(sw_corpus *corpus, bool needs_context)
{
    const sw_tokenizer *tokenizer = corpus->tokenizer;
    const int32_t *start = tokenizer->before.n ? tokenizer->before.at : &tokenizer->end;
    size_t n = tokenizer->before.n ? tokenizer->before.n : needs_context;
    if (n == 0 || (corpus->ids.n >= n && memcmp(corpus->ids.at, start, n * sizeof *start) == 0))
        return SW_OK;
    return insert_ids(&corpus->ids, 0, start, n);
}

/* Appends what the tokenizer puts after a text, and the end token. `last` is the text's own last id. */
static sw_status add_end(sw_corpus *corpus, int32_t last)
{
    const sw_tokenizer *tokenizer = corpus->tokenizer;
    const sw_ids *after = &tokenizer->after;
    if (after->n > 0 && after->at[after->n - 1] != last) {
        SW_TRY(insert_ids(&corpus->ids, corpus->ids.n, after->at, after->n));
        last = after->at[after->n - 1];
    }
    return insert_ids(&corpus->ids, corpus->ids.n, &tokenizer->end, last != tokenizer->end);
}

static sw_status check_ids(const sw_corpus *corpus)
{
    SW_EACH (marked, corpus->ids) {
        int32_t id = *marked < 0 ? ~*marked : *marked;
        if (id >= corpus->vocabulary)
            return sw_fail(SW_ERR_FORMAT,
                           "the tokenizer of '%s' gives the id %d, outside the model's vocabulary of %" PRId64
                           "; its tokenizer.json and config.json must belong together",
                           corpus->model.folder, id, corpus->vocabulary);
    }
    return SW_OK;
}

/* ---- Documents ---- */

static int64_t n_example_ids(const sw_corpus *corpus)
{
    return corpus->sinks[SW_SECTION_EXAMPLES].bytes / (int64_t)sizeof(int32_t);
}

static sw_status write_to_stream(sw_corpus *corpus)
{
    SW_TRY(check_ids(corpus));
    size_t n = corpus->ids.n;
    corpus->ids.n = 0;
    corpus->n_tokens += (int64_t)n;
    for (size_t i = 0; corpus->id_bytes == 2 && i < n; i++)
        memcpy((char *)corpus->ids.at + 2 * i, &(uint16_t){(uint16_t)corpus->ids.at[i]}, 2);
    return sw_sink_write(&corpus->sinks[SW_SECTION_STREAM], corpus->ids.at, n * (size_t)corpus->id_bytes);
}

static sw_status start_document(sw_corpus *corpus)
{
    SW_TRY(check_end_token(corpus, ", or run tokenize with --no-separator"));
    size_t n_own = corpus->ids.n;
    SW_TRY(add_start(corpus, corpus->n_tokens == 0));
    if (corpus->ids.n > n_own && corpus->tokenizer->before.n == 0)
        corpus->opening_id = corpus->tokenizer->end;
    return SW_OK;
}

/* Writes the ids that a document's text has given so far. A long file gives them in several runs. */
static sw_status write_document(sw_corpus *corpus, bool is_whole)
{
    bool starts = corpus->last_id == SW_NO_TOKEN && (corpus->ids.n > 0 || is_whole);
    if (corpus->ids.n > 0)
        corpus->last_id = corpus->ids.at[corpus->ids.n - 1];
    if (starts && !corpus->no_separator)
        SW_TRY(start_document(corpus));
    if (is_whole && !corpus->no_separator)
        SW_TRY(add_end(corpus, corpus->last_id));
    SW_TRY(write_to_stream(corpus));
    if (!is_whole)
        return SW_OK;
    corpus->last_id = SW_NO_TOKEN;
    corpus->n_documents++;
    sw_sink *places = &corpus->sinks[SW_SECTION_DOCUMENTS];
    const sw_document_place place = {corpus->n_tokens, n_example_ids(corpus)};
    return places->draft.path ? sw_sink_write(places, &place, sizeof place) : SW_OK;
}

/* ---- Examples ---- */

static sw_status write_example(sw_corpus *corpus)
{
    SW_TRY(check_ids(corpus));
    size_t n = corpus->ids.n;
    if (n == 0)
        return sw_fail(SW_ERR_FORMAT, "the chat template writes nothing for this conversation");
    corpus->ids.n = 0;
    int64_t end = n_example_ids(corpus) + (int64_t)n, n_targets = 0;
    for (size_t i = 1; i < n; i++)
        n_targets += corpus->ids.at[i] >= 0;
    SW_TRY(sw_sink_write(&corpus->sinks[SW_SECTION_EXAMPLES], corpus->ids.at, n * sizeof(int32_t)));
    SW_TRY(sw_sink_write(&corpus->sinks[SW_SECTION_ENDS], &end, sizeof end));
    return sw_sink_write(&corpus->sinks[SW_SECTION_TARGETS], &n_targets, sizeof n_targets);
}

typedef struct prompt {
    size_t bytes, n_ids;
} prompt;

/* An sw_token_visitor. */
static sw_status measure_prompt(void *state, size_t index, sw_byte_range token)
{
    prompt *p = state;
    if (token.end <= p->bytes)
        p->n_ids = index + 1;
    return SW_OK;
}

static sw_status add_completion(sw_corpus *corpus, const sw_record *record)
{
    sw_ids *ids = &corpus->ids;
    prompt start = {.bytes = record->prompt_bytes};
    SW_TRY(check_end_token(corpus, ""));
    SW_TRY(sw_tokenizer_append_visiting(corpus->tokenizer, SW_STRING_VIEW(record->text), SW_TEXT_START, ids,
                                        measure_prompt, &start));
    size_t n_learnt = ids->n - start.n_ids;
    int32_t last = n_learnt > 0 ? ids->at[ids->n - 1] : SW_NO_TOKEN;
    SW_TRY(add_start(corpus, record->prompt_bytes == 0));
    sw_mark_unlearnt(ids, 0, ids->n - n_learnt);
    SW_TRY(add_end(corpus, last));
    return write_example(corpus);
}

/* Most templates write a tool call's arguments with `tojson`, which would quote a string a second time. The
 * few that need a string fail on an object, and get the arguments as they were stored. */
static sw_status encode_conversation(sw_corpus *corpus, const sw_record *record)
{
    json_t *parsed;
    sw_status status = sw_messages_parse_arguments(record->messages, &parsed);
    sw_conversation conversation = {parsed ? parsed : record->messages, record->tools, record->kwargs,
                                    record->first_learnt};
    if (status == SW_OK)
        status = sw_chat_encode(corpus->chat, &conversation, &corpus->ids);
    if (parsed && status != SW_OK && status != SW_ERR_MEMORY) {
        corpus->ids.n = 0;
        conversation.messages = record->messages;
        status = sw_chat_encode(corpus->chat, &conversation, &corpus->ids);
    }
    json_decref(parsed);
    return status;
}

/* A template can read a message's key in many ways, but hardly without spelling it. */
static bool is_mentioned(const sw_corpus *corpus, const char *key)
{
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES; use++) {
        sw_string_view template = SW_STRING_VIEW(corpus->templates.text[use]);
        if (template.n > 0 && sw_string_view_find(template, 0, sw_string_view_of(key)) < template.n)
            return true;
    }
    return false;
}

static bool reaches_template(const sw_corpus *corpus, const char *key)
{
    if (!*key || !strcmp(key, "role") || !strcmp(key, "content") || !strcmp(key, "weight"))
        return true;

    /* The chat passes a message's reasoning on under both of the names that templates read. */
    if (!strcmp(key, "reasoning") || !strcmp(key, "reasoning_content") || !strcmp(key, "thinking"))
        return is_mentioned(corpus, "reasoning_content") || is_mentioned(corpus, "thinking");
    return is_mentioned(corpus, key);
}

/* Notes what the template was given for the last conversation and does not read. */
static void note_unread(sw_corpus *corpus, const sw_record *record)
{
    sw_unused *unused = &corpus->reader.unused;
    const char *key;
    json_t *value, *message;
    size_t i;
    if (record->tools && !sw_chat_reads(corpus->chat, "tools"))
        sw_unused_add(unused, "", "tools");
    if (sw_chat_omitted_role(corpus->chat))
        sw_unused_add(unused, "content of the role ", sw_chat_omitted_role(corpus->chat));
    json_object_foreach (record->kwargs, key, value)
        if (!sw_chat_reads(corpus->chat, key))
            sw_unused_add(unused, "chat_template_kwargs.", key);
    json_array_foreach (record->messages, i, message)
        json_object_foreach (message, key, value)
            if (sw_json_is_truthy(value) && !reaches_template(corpus, key))
                sw_unused_add(unused, "messages[].", key);
}

static sw_status add_conversation(sw_corpus *corpus, const sw_record *record)
{
    if (!corpus->chat)
        SW_TRY(sw_chat_open(&corpus->model, corpus->tokenizer, &corpus->chat));
    corpus->n_conversations++;
    SW_TRY(encode_conversation(corpus, record));
    note_unread(corpus, record);
    return write_example(corpus);
}

/* ---- Records ---- */

static sw_status add_record(sw_corpus *corpus, const sw_record *record)
{
    if (record->kind == SW_RECORD_DOCUMENT) {
        SW_TRY(sw_tokenizer_append(corpus->tokenizer, SW_STRING_VIEW(record->text), SW_TEXT_START,
                                   &corpus->ids));
        return write_document(corpus, true);
    }
    bool converses = record->kind == SW_RECORD_CONVERSATION;
    if (!corpus->sinks[SW_SECTION_EXAMPLES].draft.path)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "a token file cannot say where a record with %s ends or which of its tokens "
                       "are learnt; give this file to train or eval as it is",
                       converses ? "messages" : "a prompt and a completion");
    return converses ? add_conversation(corpus, record) : add_completion(corpus, record);
}

static sw_status visit_record(void *state, json_t *object, bool from_table)
{
    sw_corpus *corpus = state;
    sw_record record;
    corpus->reader.from_table = from_table;
    sw_status status = sw_record_read(&corpus->reader, object, &record);
    if (status == SW_OK)
        status = add_record(corpus, &record);
    sw_record_free(&record);
    return status;
}

/* ---- Files ---- */

/* Adds the source's text to the stream: all of it, or a start that what follows cannot change. */
static sw_status add_text_so_far(sw_corpus *corpus, sw_source *source, sw_text_place *place)
{
    sw_string_view text = SW_STRING_VIEW(source->text);
    size_t used = text.n;
    if (source->ended)
        SW_TRY(sw_tokenizer_append(corpus->tokenizer, text, *place, &corpus->ids));
    else
        SW_TRY(sw_tokenizer_append_start(corpus->tokenizer, text, *place, &corpus->ids, &used));
    *place = used > 0 ? SW_MID_PIECE : *place;
    sw_bytes_drop_front(&source->text, used);
    return write_document(corpus, source->ended);
}

static sw_status add_plain_text(sw_corpus *corpus, sw_source *source)
{
    sw_text_place place = SW_TEXT_START;
    for (;;) {
        sw_status status = add_text_so_far(corpus, source, &place);
        if (status != SW_OK)
            return sw_fail(status, "'%s': %s", source->file.path, sw_last_error());
        if (source->ended)
            return SW_OK;
        if (source->text.n >= SW_MAX_LINE_BYTES)
            return sw_fail(SW_ERR_FORMAT,
                           "'%s', line %" PRId64 ": the text runs on without a break between words for more "
                           "than the limit of %d MiB",
                           source->file.path, source->line, SW_MAX_LINE_MIB);

        /* What is left is doubled before the next try, so a long word is scanned only a few times. */
        size_t wanted = (size_t)sw_min(2 * (int64_t)source->text.n, SW_MAX_LINE_BYTES);
        do
            SW_TRY(sw_source_read(source));
        while (!source->ended && source->text.n < wanted);
    }
}

static sw_status add_file(sw_corpus *corpus, const char *path, sw_data_kind kind,
                          const sw_read_options *read_options)
{
    if (kind == SW_DATA_TOKENS)
        return sw_fail(SW_ERR_FORMAT, "'%s' is a token file, not text; train and eval take it as it is",
                       path);
    if (kind != SW_DATA_TEXT)
        return sw_records_visit(path, kind, read_options, &corpus->meter, visit_record, corpus);
    sw_source source;
    sw_status status = sw_source_open(&source, path, &corpus->meter);
    if (status == SW_OK)
        status = add_plain_text(corpus, &source);
    sw_source_close(&source);
    return status;
}

sw_status sw_corpus_add_files(sw_corpus *corpus, const sw_input_run *run)
{
    corpus->reader.fields = run->fields;
    for (size_t i = 0; i < run->n; i++) {
        int64_t bytes = 0;
        SW_TRY(sw_file_size(run->files[i], &bytes));
        corpus->meter.total_bytes += bytes;
    }
    for (size_t i = 0; i < run->n; i++)
        SW_TRY(add_file(corpus, run->files[i], run->kinds[i], &run->read_options));
    sw_status status = sw_record_reader_check_names(&corpus->reader);
    return status == SW_OK ? SW_OK
                           : sw_fail(status, "'%s'%s: %s", run->files[0],
                                     run->n > 1 ? " and the files after it" : "", sw_last_error());
}

sw_status sw_corpus_start(sw_corpus *corpus)
{
    if (!corpus->tokenizer)
        SW_TRY(sw_tokenizer_open(corpus->model.folder, &corpus->tokenizer));
    int64_t n_ids =
        sw_max((int64_t)corpus->tokenizer->bpe.vocabulary.tokens.n, (int64_t)corpus->tokenizer->end + 1);
    corpus->id_bytes = n_ids <= UINT16_MAX + 1 ? 2 : 4;
    corpus->opening_id = corpus->last_id = SW_NO_TOKEN;
    SW_TRY(sw_chat_sources_read(&corpus->model, &corpus->templates));
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES; use++)
        corpus->reader.has_template |= corpus->templates.text[use].n > 0;
    return SW_OK;
}

void sw_corpus_close(sw_corpus *corpus)
{
    for (sw_section section = 0; section < SW_N_SECTIONS; section++)
        sw_sink_close(&corpus->sinks[section]);
    sw_chat_close(corpus->chat);
    sw_chat_sources_free(&corpus->templates);
    sw_tokenizer_destroy(corpus->tokenizer);
    free(corpus->ids.at);
}

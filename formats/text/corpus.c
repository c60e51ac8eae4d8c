#include "formats/text/corpus.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/files/records.h"
#include "formats/files/source.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Sinks ---- */

sw_status sw_sink_flush(sw_sink *sink)
{
    SW_TRY(sw_draft_write(&sink->draft, sink->pending.at, sink->pending.n));
    sink->pending.n = 0;
    return SW_OK;
}

sw_status sw_sink_write(sw_sink *sink, const void *data, size_t bytes)
{
    sink->bytes += (int64_t)bytes;
    SW_TRY(sw_bytes_append(&sink->pending, (sw_span){data, bytes}));
    return sink->pending.n < SW_MIB ? SW_OK : sw_sink_flush(sink);
}

void sw_sink_close(sw_sink *sink)
{
    sw_draft_close(&sink->draft);
    free(sink->pending.at);
    *sink = (sw_sink){0};
}

/* ---- Ids ---- */

static sw_status push_id(sw_corpus *corpus, int32_t id)
{
    return SW_PUSH(corpus->ids, id) ? SW_OK : sw_fail_memory("token ids");
}

static sw_status push_separator(sw_corpus *corpus)
{
    if (corpus->tokenizer->special.separator != SW_NO_TOKEN)
        return push_id(corpus, corpus->tokenizer->special.separator);
    return sw_fail(SW_ERR_FORMAT,
                   "the config.json of '%s' has no bos_token_id or eos_token_id to put before a document; "
                   "add one, or run tokenize with --no-separator",
                   corpus->model);
}

static sw_status check_ids(const sw_corpus *corpus)
{
    SW_EACH (marked, corpus->ids) {
        int32_t id = *marked < 0 ? ~*marked : *marked;
        if (id >= corpus->vocabulary)
            return sw_fail(SW_ERR_FORMAT,
                           "the tokenizer of '%s' gives the id %d, outside the model's vocabulary of %" PRId64
                           "; its tokenizer.json and config.json must belong together",
                           corpus->model, id, corpus->vocabulary);
    }
    return SW_OK;
}

static sw_status write_to_stream(sw_corpus *corpus)
{
    SW_TRY(check_ids(corpus));
    size_t n = corpus->ids.n;
    corpus->ids.n = 0;
    for (size_t i = 0; corpus->id_bytes == 2 && i < n; i++)
        memcpy((char *)corpus->ids.at + 2 * i, &(uint16_t){(uint16_t)corpus->ids.at[i]}, 2);
    return sw_sink_write(&corpus->stream, corpus->ids.at, n * (size_t)corpus->id_bytes);
}

static sw_status write_example(sw_corpus *corpus)
{
    SW_TRY(check_ids(corpus));
    size_t n = corpus->ids.n;
    corpus->ids.n = 0;
    SW_TRY(sw_sink_write(&corpus->examples, corpus->ids.at, n * sizeof(int32_t)));
    int64_t end = corpus->examples.bytes / (int64_t)sizeof(int32_t);
    return sw_sink_write(&corpus->ends, &end, sizeof end);
}

static sw_status start_document(sw_corpus *corpus)
{
    corpus->n_documents++;
    return corpus->no_separator ? SW_OK : push_separator(corpus);
}

/* ---- Records ---- */

static sw_status append_field(sw_corpus *corpus, const json_t *record, const char *field)
{
    const json_t *value = json_object_get(record, field);
    if (!json_is_string(value))
        return sw_fail(SW_ERR_FORMAT, "the field \"%s\" is %s; it must be a string", field,
                       sw_json_quote(value).text);
    return sw_tokenizer_append(corpus->tokenizer, sw_json_text(value), SW_TEXT_START, &corpus->ids);
}

/* The prompt starts as it does in `generate`. The completion's first token needs something to follow. */
static sw_status add_completion(sw_corpus *corpus, const json_t *record)
{
    const sw_tokenizer *tokenizer = corpus->tokenizer;
    if (tokenizer->special.ends.n == 0)
        return sw_fail(SW_ERR_FORMAT,
                       "the config.json of '%s' has no eos_token_id to put after a completion; add one",
                       corpus->model);
    SW_EACH (id, tokenizer->before)
        SW_TRY(push_id(corpus, *id));
    SW_TRY(append_field(corpus, record, "prompt"));
    if (corpus->ids.n == 0)
        SW_TRY(push_separator(corpus));
    sw_mark_unlearnt(&corpus->ids, 0, corpus->ids.n);
    SW_TRY(append_field(corpus, record, "completion"));
    SW_TRY(push_id(corpus, tokenizer->special.ends.at[0]));
    return write_example(corpus);
}

static sw_status add_conversation(sw_corpus *corpus, json_t *messages)
{
    corpus->n_conversations++;
    if (!corpus->chat)
        SW_TRY(sw_chat_open(&(sw_chat_origin){.folder = corpus->model}, corpus->tokenizer, &corpus->chat));
    SW_TRY(sw_chat_encode(corpus->chat, &(sw_conversation){.messages = messages}, &corpus->ids));
    return write_example(corpus);
}

static sw_status fail_fields(json_t *record)
{
    char names[200] = "";
    const char *name;
    json_t *value;
    json_object_foreach (record, name, value)
        sw_append(names, sizeof names, "%s\"%.40s\"%s", *names ? ", " : "", name,
                  json_is_null(value) ? " (null)" : "");
    return sw_fail(SW_ERR_FORMAT,
                   "a record needs \"text\", \"prompt\" and \"completion\", or \"messages\"; this one has %s",
                   *names ? names : "no fields");
}

static sw_status add_record(void *state, json_t *record, bool from_table)
{
    (void)from_table;
    sw_corpus *corpus = state;
    bool converses = sw_json_field(record, "messages"), has_text = sw_json_field(record, "text");
    bool prompts = sw_json_field(record, "prompt"), completes = sw_json_field(record, "completion");
    if (has_text && !converses && !(prompts && completes)) {
        SW_TRY(start_document(corpus));
        SW_TRY(append_field(corpus, record, "text"));
        return write_to_stream(corpus);
    }
    if (!converses && !prompts && !completes)
        return fail_fields(record);
    if (!corpus->examples.draft.path)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "a token file cannot say where a record with %s ends or which of its tokens "
                       "are learnt; give this file to train or eval as it is",
                       converses ? "messages" : "a prompt and a completion");
    return converses ? add_conversation(corpus, json_object_get(record, "messages"))
                     : add_completion(corpus, record);
}

/* ---- Files ---- */

/* Adds the source's text to the stream: all of it, or a start that what follows cannot change. */
static sw_status add_text_so_far(sw_corpus *corpus, sw_source *source, sw_text_place *place)
{
    sw_span text = SW_SPAN(source->text);
    size_t used = text.n;
    if (source->ended)
        SW_TRY(sw_tokenizer_append(corpus->tokenizer, text, *place, &corpus->ids));
    else
        SW_TRY(sw_tokenizer_append_start(corpus->tokenizer, text, *place, &corpus->ids, &used));
    *place = used > 0 ? SW_MID_PIECE : *place;
    sw_bytes_drop_front(&source->text, used);
    return write_to_stream(corpus);
}

static sw_status add_plain_text(sw_corpus *corpus, sw_source *source)
{
    sw_text_place place = SW_TEXT_START;
    SW_TRY(start_document(corpus));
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

static sw_status add_file(sw_corpus *corpus, const char *path)
{
    sw_data_kind kind;
    SW_TRY(sw_data_kind_of(path, NULL, &kind));
    if (kind == SW_DATA_TOKENS)
        return sw_fail(SW_ERR_FORMAT, "'%s' is a token file, not text; train and eval take it as it is",
                       path);
    if (kind != SW_DATA_TEXT)
        return sw_records_visit(path, kind, NULL, &corpus->meter, add_record, corpus);
    sw_source source;
    sw_status status = sw_source_open(&source, path, &corpus->meter);
    if (status == SW_OK)
        status = add_plain_text(corpus, &source);
    sw_source_close(&source);
    return status;
}

sw_status sw_corpus_add_files(sw_corpus *corpus, const char *const *files, size_t n_files)
{
    for (size_t i = 0; i < n_files; i++) {
        int64_t bytes = 0;
        SW_TRY(sw_file_size(files[i], &bytes));
        corpus->meter.total_bytes += bytes;
    }
    for (size_t i = 0; i < n_files; i++)
        SW_TRY(add_file(corpus, files[i]));
    return SW_OK;
}

sw_status sw_corpus_start(sw_corpus *corpus)
{
    SW_TRY(sw_tokenizer_open(corpus->model, &corpus->tokenizer));
    int64_t n_ids = sw_max((int64_t)corpus->tokenizer->bpe.vocabulary.tokens.n,
                           (int64_t)corpus->tokenizer->special.separator + 1);
    corpus->id_bytes = n_ids <= UINT16_MAX + 1 ? 2 : 4;
    return SW_OK;
}

void sw_corpus_close(sw_corpus *corpus)
{
    sw_sink_close(&corpus->stream);
    sw_sink_close(&corpus->examples);
    sw_sink_close(&corpus->ends);
    sw_chat_close(corpus->chat);
    sw_tokenizer_destroy(corpus->tokenizer);
    free(corpus->ids.at);
}

/* Text files to ids. Documents join into one stream; examples, which are prompt/completion and messages
 * records, stay apart. */
#ifndef SW_FORMATS_TEXT_CORPUS_H
#define SW_FORMATS_TEXT_CORPUS_H

#include "formats/chat/chat.h"
#include "formats/file.h"
#include "formats/meter.h"

/* A draft that is written in large runs. A zeroed one is closed. */
typedef struct sw_sink {
    sw_draft draft;
    sw_bytes pending;
    int64_t bytes;
} sw_sink;

sw_status sw_sink_write(sw_sink *sink, const void *data, size_t bytes);
sw_status sw_sink_flush(sw_sink *sink);
void sw_sink_close(sw_sink *sink);

/* The caller sets the first group and opens the sinks. */
typedef struct sw_corpus {
    const char *model;
    int64_t vocabulary; /* ids must be below this */
    bool no_separator;
    sw_meter meter;

    sw_sink stream;   /* ids of `id_bytes` each */
    sw_sink examples; /* int32 ids, some marked as unlearnt; examples are refused while it is closed */
    sw_sink ends;     /* for each example, the number of ids up to its end, as an int64 */
    int64_t id_bytes, n_documents, n_conversations;

    sw_tokenizer *tokenizer;
    sw_chat *chat; /* opened by the first conversation */
    sw_ids ids;
} sw_corpus;

/* Opens the tokenizer and sets `id_bytes`. */
sw_status sw_corpus_start(sw_corpus *corpus);
sw_status sw_corpus_add_files(sw_corpus *corpus, const char *const *files, size_t n_files);

/* Closes the sinks too. */
void sw_corpus_close(sw_corpus *corpus);

#endif

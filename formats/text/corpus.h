/* Text files to ids. Documents join into one stream. Examples, which are completions and conversations, stay
 * apart. */
#ifndef SW_FORMATS_TEXT_CORPUS_H
#define SW_FORMATS_TEXT_CORPUS_H

#include "formats/chat/sources.h"
#include "formats/meter.h"
#include "formats/text/inputs.h"
#include "formats/text/record.h"
#include "formats/text/sink.h"

/* What a corpus writes. A token file takes the stream alone, and while the others are closed, examples are
 * refused. */
typedef enum sw_section {
    SW_SECTION_STREAM,    /* ids of `id_bytes` each */
    SW_SECTION_EXAMPLES,  /* int32 ids, some marked as unlearnt */
    SW_SECTION_ENDS,      /* for each example, the number of ids up to its end, as an int64 */
    SW_SECTION_TARGETS,   /* for each example, its number of targets, as an int64 */
    SW_SECTION_DOCUMENTS, /* an sw_document_place for each */
    SW_N_SECTIONS
} sw_section;

typedef struct sw_document_place {
    int64_t end;                  /* in the stream */
    int64_t n_example_ids_before; /* which keeps the order of the files */
} sw_document_place;

/* The caller sets the first group and opens the sinks. */
typedef struct sw_corpus {
    sw_chat_origin model;
    int64_t vocabulary; /* ids must be below this */
    bool no_separator;  /* documents get no start or end token */
    sw_meter meter;

    sw_sink sinks[SW_N_SECTIONS];
    int64_t id_bytes, n_tokens, n_documents, n_conversations;
    int32_t opening_id; /* the end token, if one was put before the first document; else SW_NO_TOKEN */
    sw_record_reader reader;

    sw_tokenizer *tokenizer;
    sw_chat_sources templates;
    sw_chat *chat;   /* opened by the first conversation */
    sw_ids ids;      /* not yet written */
    int32_t last_id; /* of the current document's own text; SW_NO_TOKEN before its first */
} sw_corpus;

/* Opens the tokenizer, unless the caller has set one, and sets `id_bytes`. */
sw_status sw_corpus_start(sw_corpus *corpus);
sw_status sw_corpus_add_files(sw_corpus *corpus, const sw_input_run *run);

/* Closes the sinks too. */
void sw_corpus_close(sw_corpus *corpus);

#endif

/* The digests of all that decides the ids of some text files. */
#ifndef SW_FORMATS_TEXT_KEY_H
#define SW_FORMATS_TEXT_KEY_H

#include "formats/text/corpus.h"

/* The two are equal unless the chat template writes the date. Then an entry with conversations has the
 * second, so that other text is not tokenized anew each day. */
typedef struct sw_entry_keys {
    uint64_t undated, dated;
} sw_entry_keys;

/* Reads all of the text and of the tokenizer's files. Of the corpus, only the model and the vocabulary count.
 */
sw_status sw_entry_keys_make(const sw_corpus *corpus, const sw_input_run *run, sw_entry_keys *keys);

/* Collective. Fails if a rank has other text, another tokenizer or another chat template than rank 0, by an
 * evenly spread sample of each. What a rank lacks is not compared, since only rank 0 tokenizes. */
sw_status sw_entry_compare_sources(sw_context *context, const sw_corpus *corpus, const sw_input_run *run);

#endif

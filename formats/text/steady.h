/* Tokenizing files that somebody may be editing. */
#ifndef SW_FORMATS_TEXT_STEADY_H
#define SW_FORMATS_TEXT_STEADY_H

#include "formats/text/key.h"

/* Starts the corpus and opens its sinks for files that have these keys, or leaves the sinks closed if there
 * is no need to tokenize them. */
typedef sw_status sw_corpus_opener(void *state, sw_entry_keys keys);

/* Adds the files to a corpus, of which only the caller's fields are set. After success, its ids are those of
 * the contents that `keys` stands for. If a file changes meanwhile, the work starts again, once. */
sw_status sw_corpus_add_steady_files(sw_corpus *corpus, const sw_input_run *run, sw_corpus_opener *open,
                                     void *state, sw_entry_keys *keys);

#endif

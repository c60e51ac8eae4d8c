/* The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2. */
#ifndef SW_FORMATS_TOKENIZER_PATTERN_H
#define SW_FORMATS_TOKENIZER_PATTERN_H

#include "formats/utf8.h"

typedef struct sw_pattern sw_pattern;

/* Refuses syntax that the two libraries read differently, and a pattern that can match nothing. Destroy the
 * pattern whatever the result. */
sw_status sw_pattern_create(const char *source, sw_pattern **pattern);
void sw_pattern_destroy(sw_pattern *pattern);

/* The first match in valid UTF-8 at or after `from`. Where there is none, both ends are text.n. */
sw_status sw_pattern_find(sw_pattern *pattern, sw_string_view text, size_t from, size_t *begin, size_t *end);

#endif

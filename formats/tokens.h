/* Token files in the llm.c format, joined into one stream: each is 256 int32 of header, then the ids. */
#ifndef SW_FORMATS_TOKENS_H
#define SW_FORMATS_TOKENS_H

#include "base/list.h"
#include "formats/file.h"

enum { SW_TOKEN_HEADER_BYTES = 1024 };

typedef struct sw_token_file {
    sw_file file;
    int64_t first, count; /* its tokens' place in the stream */
    int64_t offset;       /* of its first id in the file */
    int64_t id_bytes;     /* 2 or 4 */
} sw_token_file;

/* Starts zeroed but for the vocabulary. */
typedef struct sw_token_stream {
    int64_t vocabulary; /* ids must be below this, which is at most INT32_MAX */
    int64_t n_tokens;
    SW_LIST(sw_token_file) files;
} sw_token_stream;

/* Checks a file's header and size and joins it to the end, guarded. A failure changes nothing. */
sw_status sw_token_stream_append(sw_token_stream *stream, const char *path);

/* Likewise for the ids [first, first + count) of an open file that starts with ids and has no header. */
sw_status sw_token_stream_append_bare(sw_token_stream *stream, const sw_file *file, int64_t first,
                                      int64_t count, int64_t id_bytes);
void sw_token_stream_close(sw_token_stream *stream);

/* The tokens [first, first + count) of the stream. An id outside the vocabulary fails, with its file and its
 * position there. */
sw_status sw_token_stream_read(const sw_token_stream *stream, int64_t first, int64_t count, int32_t *ids);

/* Whether these four bytes are a token file's magic number. */
bool sw_starts_token_file(const void *start);

/* Completes a draft that holds a header of zeros and then `count` ids. */
sw_status sw_token_file_put_header(sw_draft *draft, int64_t count, int64_t id_bytes);

#endif

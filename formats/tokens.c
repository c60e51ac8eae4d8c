#include "formats/tokens.h"

#include "base/error.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

enum { HEADER_BYTES = SW_TOKEN_HEADER_BYTES, MAX_OPEN_FILES = 64 };

typedef struct token_header {
    int32_t magic, version, count;
} token_header;

static const struct token_layout {
    int32_t magic, version;
    int64_t id_bytes;
} layouts[] = {{20240520, 1, 2}, {20240801, 7, 4}};

bool sw_starts_token_file(const void *start)
{
    return memcmp(start, &layouts[0].magic, 4) == 0 || memcmp(start, &layouts[1].magic, 4) == 0;
}

sw_status sw_token_file_put_header(sw_draft *draft, int64_t count, int64_t id_bytes)
{
    if (count > INT32_MAX)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' would have %" PRId64 " tokens, and a token file holds at most %d; make several",
                       draft->path, count, INT32_MAX);
    const struct token_layout *layout = &layouts[id_bytes == 4];
    const token_header header = {layout->magic, layout->version, (int32_t)count};
    return sw_draft_write_start(draft, &header, sizeof header);
}

static sw_status read_header(sw_token_file *tokens)
{
    const sw_file *file = &tokens->file;
    token_header header = {0};
    SW_TRY(sw_file_read(file, 0, sw_min(file->bytes, sizeof header), &header));

    const struct token_layout *layout = NULL;
    for (size_t i = 0; i < SW_COUNT(layouts); i++)
        if (layouts[i].magic == header.magic)
            layout = &layouts[i];
    if (file->bytes == 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is empty, not a token file", file->path);
    if (!layout)
        return sw_fail(
            SW_ERR_FORMAT,
            "'%s' is not a token file: it starts with the number %d, not the magic number %d or %d; "
            "ids need llm.c's header of %d bytes before them, and text needs a name that does not end in "
            ".bin",
            file->path, header.magic, layouts[0].magic, layouts[1].magic, HEADER_BYTES);
    if (file->bytes < HEADER_BYTES)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' is cut short: it has %" PRId64 " bytes, and its header alone takes %d",
                       file->path, file->bytes, HEADER_BYTES);
    if (header.version != layout->version)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' has version %d; token files with the magic number %d have version %d",
                       file->path, header.version, layout->magic, layout->version);
    if (header.count < 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is damaged: its header counts %d tokens", file->path,
                       header.count);

    int64_t bytes = HEADER_BYTES + header.count * layout->id_bytes;
    if (file->bytes != bytes)
        return sw_fail(SW_ERR_FORMAT,
                       "'%s' %s: it has %" PRId64
                       " bytes, and the %d tokens that its header counts take %" PRId64
                       "; copy or write it again",
                       file->path, file->bytes < bytes ? "is cut short" : "has trailing bytes", file->bytes,
                       header.count, bytes);
    tokens->count = header.count;
    tokens->id_bytes = layout->id_bytes;
    return SW_OK;
}

/* Takes the open file, and closes it unless `status` is SW_OK. */
static sw_status append(sw_token_stream *stream, sw_token_file tokens, sw_status status)
{
    tokens.first = stream->n_tokens;
    if (stream->files.n >= MAX_OPEN_FILES)
        sw_file_park(&tokens.file);
    if (status == SW_OK && !SW_PUSH(stream->files, tokens))
        status = sw_fail_memory("a list of files");
    if (status == SW_OK)
        stream->n_tokens += tokens.count;
    else
        sw_file_close(&tokens.file);
    return status;
}

sw_status sw_token_stream_append(sw_token_stream *stream, const char *path)
{
    sw_token_file tokens = {.offset = HEADER_BYTES};
    SW_TRY(sw_file_open(&tokens.file, path));
    sw_status status = sw_file_guard(&tokens.file);
    if (status == SW_OK)
        status = read_header(&tokens);
    return append(stream, tokens, status);
}

sw_status sw_token_stream_append_bare(sw_token_stream *stream, const sw_file *file, int64_t first,
                                      int64_t count, int64_t id_bytes)
{
    sw_token_file tokens = {.count = count, .offset = first * id_bytes, .id_bytes = id_bytes};
    SW_TRY(sw_file_duplicate(&tokens.file, file));
    return append(stream, tokens, SW_OK);
}

void sw_token_stream_close(sw_token_stream *stream)
{
    SW_EACH (tokens, stream->files)
        sw_file_close(&tokens->file);
    free(stream->files.at);
    *stream = (sw_token_stream){0};
}

/* `first` counts from the start of this file. */
static sw_status read_ids(const sw_token_file *tokens, int64_t first, int64_t count, int64_t vocabulary,
                          int32_t *ids)
{
    /* One read, since each checks whole blocks of the file. Narrow ids land in the second half of `ids`,
     * where widening overwrites only those that it has passed. */
    const int64_t id_bytes = tokens->id_bytes;
    char *stored = (char *)(ids + count) - count * id_bytes;
    SW_TRY(sw_file_read(&tokens->file, tokens->offset + first * id_bytes, count * id_bytes, stored));
    for (int64_t i = 0; i < count; i++) {
        uint32_t id = 0;
        if (id_bytes == 2)
            memcpy(&id, stored + 2 * i, 2);
        else
            memcpy(&id, stored + 4 * i, 4);
        if (id >= vocabulary)
            return sw_fail(SW_ERR_FORMAT,
                           "'%s': the token at position %" PRId64 " has id %" PRIu32
                           ", outside the model's vocabulary of %" PRId64
                           "; make the file with this model's tokenizer",
                           tokens->file.path, first + i, id, vocabulary);
        ids[i] = (int32_t)id;
    }
    return SW_OK;
}

/* The last file that starts at or before `position`. */
static size_t file_at(const sw_token_stream *stream, int64_t position)
{
    size_t low = 0, high = stream->files.n;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (stream->files.at[middle].first <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

sw_status sw_token_stream_read(const sw_token_stream *stream, int64_t first, int64_t count, int32_t *ids)
{
    if (first < 0 || count < 0 || count > stream->n_tokens - first)
        return sw_fail(SW_ERR_ARGUMENT, "the data has %" PRId64 " tokens, not %" PRId64 " from %" PRId64,
                       stream->n_tokens, count, first);
    int64_t done = 0;
    for (size_t i = file_at(stream, first); done < count; i++) {
        const sw_token_file *tokens = &stream->files.at[i];
        int64_t position = first + done - tokens->first, n = sw_min(count - done, tokens->count - position);
        SW_TRY(read_ids(tokens, position, n, stream->vocabulary, ids + done));
        done += n;
    }
    return SW_OK;
}

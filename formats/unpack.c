#include "formats/unpack.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum { USUAL_WINDOW_BYTES = 3 << 20 };

typedef sw_status run_reader(sw_unpacker *u, void *out, size_t *n);

struct sw_unpacker {
    const sw_file *file;
    int64_t offset; /* of the file's next run */
    sw_meter *meter;
    run_reader *read;
    unsigned char *packed; /* a run of the file, if it is compressed */

    z_stream gzip;
    ZSTD_DStream *zstd;
    ZSTD_inBuffer zstd_input;
    bool in_frame;
};

static sw_status read_plain(sw_unpacker *u, void *out, size_t *n)
{
    int64_t bytes = sw_min(SW_RUN_BYTES, u->file->bytes - u->offset);
    *n = (size_t)bytes;
    SW_TRY(sw_file_read(u->file, u->offset, bytes, out));
    u->offset += bytes;
    u->meter->done_bytes += bytes;
    if (bytes > 0)
        sw_meter_show(u->meter);
    return SW_OK;
}

static sw_status fail_broken(const sw_unpacker *u, const char *format, bool cut_short)
{
    return sw_fail(SW_ERR_FORMAT, "'%s' is a %s file that %s; copy or write it again", u->file->path, format,
                   cut_short ? "is cut short" : "is damaged, or has other data after it");
}

/* Zeros may follow gzip's members. gzread() would pass over other data in silence. */
static sw_status read_gzip(sw_unpacker *u, void *out, size_t *n)
{
    z_stream *z = &u->gzip;
    z->next_out = out;
    for (z->avail_out = SW_RUN_BYTES; z->avail_out > 0;) {
        if (z->avail_in == 0) {
            SW_TRY(read_plain(u, u->packed, n));
            z->next_in = u->packed;
            z->avail_in = (uInt)*n;
        }
        bool in_member = z->total_in > 0;
        if (!in_member && z->avail_in == 0)
            break;
        if (!in_member && *z->next_in == 0) {
            z->next_in++;
            z->avail_in--;
            continue;
        }
        int code = inflate(z, Z_NO_FLUSH);
        if (code == Z_STREAM_END)
            code = inflateReset(z);
        if (code == Z_MEM_ERROR)
            return sw_fail_memory("unpacking it");
        if (code != Z_OK)
            return fail_broken(u, "gzip", code == Z_BUF_ERROR);
    }
    *n = SW_RUN_BYTES - z->avail_out;
    return SW_OK;
}

static sw_status read_zstd(sw_unpacker *u, void *out, size_t *n)
{
    ZSTD_inBuffer *input = &u->zstd_input;
    ZSTD_outBuffer output = {out, SW_RUN_BYTES, 0};
    if (ZSTD_sizeof_DStream(u->zstd) > USUAL_WINDOW_BYTES) /* it becomes resident as it fills */
        SW_TRY(sw_memory_check(SW_RUN_BYTES, "the window that it was compressed with"));
    while (output.pos < output.size) {
        if (input->pos == input->size) {
            SW_TRY(read_plain(u, u->packed, n));
            *input = (ZSTD_inBuffer){u->packed, *n, 0};
        }
        if (input->size == 0 && !u->in_frame)
            break;
        size_t before = output.pos, code = ZSTD_decompressStream(u->zstd, &output, input);
        if (ZSTD_getErrorCode(code) == ZSTD_error_memory_allocation)
            return sw_fail_memory("unpacking it");
        if (ZSTD_getErrorCode(code) == ZSTD_error_dictionary_wrong)
            return sw_fail(SW_ERR_UNSUPPORTED, "'%s' needs a Zstandard dictionary; unpack it first",
                           u->file->path);
        if (ZSTD_getErrorCode(code) == ZSTD_error_frameParameter_windowTooLarge)
            return sw_fail(SW_ERR_UNSUPPORTED, "'%s' has a Zstandard window beyond the limit of 2 GiB",
                           u->file->path);
        u->in_frame = code != 0;
        if (ZSTD_isError(code) || (u->in_frame && input->size == 0 && output.pos == before))
            return fail_broken(u, "Zstandard", !ZSTD_isError(code));
    }
    *n = output.pos;
    return SW_OK;
}

static bool start_gzip(sw_unpacker *u)
{
    enum { GZIP_WRAPPER = 16 };
    u->read = read_gzip;
    return inflateInit2(&u->gzip, MAX_WBITS + GZIP_WRAPPER) == Z_OK;
}

/* Large corpora are packed with --long=31, which the library does not take by default. */
static bool start_zstd(sw_unpacker *u)
{
    u->read = read_zstd;
    u->zstd = ZSTD_createDStream();
    return u->zstd &&
           !ZSTD_isError(ZSTD_DCtx_setParameter(u->zstd, ZSTD_d_windowLogMax,
                                                ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound));
}

sw_status sw_unpacker_create(const sw_file *file, sw_meter *meter, sw_unpacker **unpacker)
{
    sw_unpacker *u = *unpacker = calloc(1, sizeof *u);
    if (!u)
        return sw_fail_memory(file->path);
    *u = (sw_unpacker){file, .meter = meter, .read = read_plain};

    uint32_t magic = 0;
    SW_TRY(sw_file_read(file, 0, sw_min(file->bytes, sizeof magic), &magic));
    bool is_gzip = (magic & 0xffff) == 0x8b1f;
    bool is_zstd =
        magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
    if (!is_gzip && !is_zstd)
        return SW_OK;
    u->packed = malloc(SW_RUN_BYTES);
    return u->packed && (is_gzip ? start_gzip(u) : start_zstd(u)) ? SW_OK : sw_fail_memory(file->path);
}

void sw_unpacker_destroy(sw_unpacker *unpacker)
{
    if (!unpacker)
        return;
    if (unpacker->read == read_gzip)
        inflateEnd(&unpacker->gzip);
    ZSTD_freeDStream(unpacker->zstd);
    free(unpacker->packed);
    free(unpacker);
}

sw_status sw_unpacker_read(sw_unpacker *unpacker, void *out, size_t *n)
{
    return unpacker->read(unpacker, out, n);
}

#include "formats/file.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"
#include "formats/budget.h"
#include "formats/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

sw_status sw_fail_errno(const char *verb, const char *path)
{
    return sw_fail(SW_ERR_IO, "cannot %s '%s': %s", verb, path, strerror(errno));
}

static sw_status fail_long_path(const char *path)
{
    return sw_fail(SW_ERR_IO, "the path '%.80s...' is longer than %d bytes", path, PATH_MAX - 1);
}

sw_status sw_path_join(sw_path *path, const char *folder, const char *name)
{
    const char *slash = !*folder || folder[strlen(folder) - 1] == '/' ? "" : "/";
    if (snprintf(path->text, sizeof path->text, "%s%s%s", folder, slash, name) >= (int)sizeof path->text)
        return fail_long_path(folder);
    return SW_OK;
}

sw_status sw_path_split(const char *path, sw_path *folder, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    if (!**name)
        return sw_fail(SW_ERR_ARGUMENT, "the path '%s' names no file", path);
    SW_TRY(sw_path_join(folder, "", slash ? path : "."));
    if (slash)
        folder->text[sw_max(1, slash - path)] = '\0';
    return SW_OK;
}

sw_status sw_path_export(const sw_path *path, const char *what, char *buffer, size_t capacity)
{
    if (strlen(path->text) >= capacity)
        return sw_fail(SW_ERR_ARGUMENT, "%s, '%.200s', does not fit in %zu bytes", what, path->text,
                       capacity);
    memcpy(buffer, path->text, strlen(path->text) + 1);
    return SW_OK;
}

bool sw_path_exists(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0;
}

static sw_status make_one_folder(const char *folder)
{
    struct stat facts;
    int reason = mkdir(folder, 0777) == 0 ? 0 : errno;
    if (stat(folder, &facts) != 0) {
        errno = reason ? reason : errno;
        return sw_fail_errno("make the folder", folder);
    }
    return S_ISDIR(facts.st_mode) ? SW_OK : sw_fail(SW_ERR_IO, "'%s' is a file, not a folder", folder);
}

sw_status sw_make_folder(const char *folder)
{
    sw_path parent;
    SW_TRY(sw_path_join(&parent, "", folder));
    for (char *at = parent.text; *at; at++) {
        if (*at != '/' || at == parent.text)
            continue;
        *at = '\0';
        if (make_one_folder(parent.text) != SW_OK)
            return sw_fail(SW_ERR_IO, "'%s' cannot be made: %s", folder, sw_last_error());
        *at = '/';
    }
    return make_one_folder(folder);
}

/* ---- Reading ---- */

/* A guarded file's blocks are small, for short reads, unless there would be many checksums to keep. */
enum { SMALLEST_BLOCK_BYTES = 4096, LARGEST_BLOCK_BYTES = 65536, FEW_BLOCKS = 4096 };

static sw_status open_regular(const char *path, int *descriptor, int64_t *bytes)
{
    /* Without O_NONBLOCK, opening a pipe waits for a writer. */
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (opened < 0 && errno == ENOENT && sw_path_exists(path))
        return sw_fail(SW_ERR_IO, "cannot read '%s': it is a link to a file that does not exist", path);
    if (opened < 0)
        return sw_fail_errno("read", path);

    struct stat facts;
    sw_status status = fstat(opened, &facts) == 0 ? SW_OK : sw_fail_errno("read", path);
    if (status == SW_OK && !S_ISREG(facts.st_mode))
        status = sw_fail(SW_ERR_IO, "cannot read '%s': it is %s, not a file", path,
                         S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    if (status != SW_OK) {
        close(opened);
        return status;
    }
    *descriptor = opened;
    *bytes = facts.st_size;
    return SW_OK;
}

sw_status sw_file_open(sw_file *file, const char *path)
{
    *file = (sw_file){.path = strdup(path), .descriptor = -1};
    if (!file->path)
        return sw_fail_memory("a file's name");
    sw_status status = open_regular(path, &file->descriptor, &file->bytes);
    if (status != SW_OK)
        sw_file_close(file);
    return status;
}

sw_status sw_file_size(const char *path, int64_t *bytes)
{
    int descriptor = -1;
    SW_TRY(open_regular(path, &descriptor, bytes));
    close(descriptor);
    return SW_OK;
}

void sw_file_park(sw_file *file)
{
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

void sw_file_close(sw_file *file)
{
    sw_file_park(file);
    free(file->path);
    free(file->checksums);
    *file = (sw_file){0};
}

static sw_status fail_changed(const sw_file *file)
{
    return sw_fail(SW_ERR_IO, "'%s' changed while it was in use: it no longer has %" PRId64 " bytes",
                   file->path, file->bytes);
}

static sw_status read_fully(const sw_file *file, int descriptor, int64_t offset, int64_t bytes, char *out)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(descriptor, out + done, (size_t)(bytes - done), offset + done);
        if (got == 0)
            return fail_changed(file);
        if (got < 0 && errno != EINTR)
            return sw_fail_errno("read", file->path);
        done += sw_max(got, 0);
        sw_note_progress();
    }
    return SW_OK;
}

static sw_status check_block(const sw_file *file, int64_t block, const void *data, int64_t bytes)
{
    uint32_t checksum = (uint32_t)sw_max(1, (int64_t)crc32_z(0, data, (size_t)bytes));
    if (file->checksums[block] == 0)
        file->checksums[block] = checksum;
    if (file->checksums[block] == checksum)
        return SW_OK;
    int64_t begin = block * file->block_bytes;
    return sw_fail(SW_ERR_IO,
                   "'%s' changed while it was in use: its bytes %" PRId64 " to %" PRId64
                   " are not those that the job started with",
                   file->path, begin, begin + bytes - 1);
}

static sw_status read_range(const sw_file *file, int descriptor, int64_t offset, int64_t bytes, char *out)
{
    if (!file->checksums || bytes == 0)
        return read_fully(file, descriptor, offset, bytes, out);
    if (offset < 0 || bytes > file->bytes - offset)
        return fail_changed(file);
    char data[LARGEST_BLOCK_BYTES];
    for (int64_t block = offset / file->block_bytes; block * file->block_bytes < offset + bytes; block++) {
        const sw_range whole = {block * file->block_bytes,
                                sw_min((block + 1) * file->block_bytes, file->bytes)};
        const sw_range wanted = sw_overlap(whole, (sw_range){offset, offset + bytes});
        SW_TRY(read_fully(file, descriptor, whole.begin, sw_length(whole), data));
        SW_TRY(check_block(file, block, data, sw_length(whole)));
        memcpy(out + (wanted.begin - offset), data + (wanted.begin - whole.begin), (size_t)sw_length(wanted));
    }
    return SW_OK;
}

sw_status sw_file_read(const sw_file *file, int64_t offset, int64_t bytes, void *out)
{
    if (file->descriptor >= 0)
        return read_range(file, file->descriptor, offset, bytes, out);

    int descriptor = -1;
    int64_t bytes_now = 0;
    SW_TRY(open_regular(file->path, &descriptor, &bytes_now));
    sw_status status =
        bytes_now == file->bytes ? read_range(file, descriptor, offset, bytes, out) : fail_changed(file);
    close(descriptor);
    return status;
}

sw_status sw_file_guard(sw_file *file)
{
    file->block_bytes = SMALLEST_BLOCK_BYTES;
    while (file->block_bytes < LARGEST_BLOCK_BYTES && file->bytes / file->block_bytes > FEW_BLOCKS)
        file->block_bytes *= 2;
    file->n_blocks = sw_ceil_div(file->bytes, file->block_bytes);
    SW_TRY(
        sw_budget_take((size_t)file->n_blocks * sizeof *file->checksums, "the list of the data's checksums"));
    file->checksums = calloc((size_t)file->n_blocks + 1, sizeof *file->checksums);
    if (!file->checksums)
        return sw_fail_memory("a file's checksums");
    explicit_bzero(file->checksums,
                   (size_t)file->n_blocks * sizeof *file->checksums); /* makes them resident */
    return SW_OK;
}

sw_status sw_file_checksum(const sw_file *file, int64_t bytes, uint32_t *checksum)
{
    unsigned char run[LARGEST_BLOCK_BYTES];
    *checksum = 0;
    for (int64_t done = 0; done < bytes; done += LARGEST_BLOCK_BYTES) {
        int64_t n = sw_min(bytes - done, LARGEST_BLOCK_BYTES);
        SW_TRY(sw_file_read(file, done, n, run));
        *checksum = (uint32_t)crc32_z(*checksum, run, (size_t)n);
    }
    return SW_OK;
}

uint64_t sw_file_stamp(const sw_file *file)
{
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return 0;
    const int64_t stamp[] = {(int64_t)facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                             facts.st_ctim.tv_nsec};
    return sw_digest(0, stamp, sizeof stamp);
}

uint64_t sw_path_stamp(const char *path)
{
    sw_file file;
    uint64_t stamp = sw_file_open(&file, path) == SW_OK ? sw_file_stamp(&file) : 0;
    sw_file_close(&file);
    return stamp;
}

sw_status sw_file_duplicate(sw_file *copy, const sw_file *file)
{
    *copy = (sw_file){strdup(file->path), file->bytes, .descriptor = -1};
    if (!copy->path)
        return sw_fail_memory("a file's name");
    copy->descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    sw_status status = copy->descriptor < 0 ? sw_fail_errno("read", file->path) : SW_OK;
    if (status == SW_OK && file->checksums)
        status = sw_file_guard(copy);
    if (status != SW_OK)
        sw_file_close(copy);
    else if (file->checksums)
        memcpy(copy->checksums, file->checksums, (size_t)file->n_blocks * sizeof *file->checksums);
    return status;
}

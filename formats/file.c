#include "formats/file.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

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

sw_status sw_file_read(const sw_file *file, int64_t offset, int64_t bytes, void *out)
{
    if (file->descriptor >= 0)
        return read_fully(file, file->descriptor, offset, bytes, out);

    int descriptor = -1;
    int64_t bytes_now = 0;
    SW_TRY(open_regular(file->path, &descriptor, &bytes_now));
    sw_status status =
        bytes_now == file->bytes ? read_fully(file, descriptor, offset, bytes, out) : fail_changed(file);
    close(descriptor);
    return status;
}

/* ---- Writing ---- */

sw_status sw_draft_open(sw_draft *draft, const char *folder, const char *name)
{
    *draft = (sw_draft){0};
    sw_path path, hidden;
    SW_TRY(sw_path_join(&path, folder, name));

    /* mkstemp() would leave the file unreadable to others, whatever the umask. */
    int descriptor = -1;
    for (int attempt = 0; descriptor < 0; attempt++) {
        char hidden_name[NAME_MAX + 1];
        snprintf(hidden_name, sizeof hidden_name, ".%.200s.%d-%d.tmp", name, getpid(), attempt);
        SW_TRY(sw_path_join(&hidden, folder, hidden_name));
        descriptor = open(hidden.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0 && errno != EEXIST)
            return sw_fail_errno("write", path.text);
    }
    *draft = (sw_draft){strdup(path.text), strdup(hidden.text), descriptor};
    if (draft->path && draft->hidden_path)
        return SW_OK;
    close(descriptor);
    unlink(hidden.text);
    free(draft->path);
    free(draft->hidden_path);
    *draft = (sw_draft){0};
    return sw_fail_memory("a file's name");
}

sw_status sw_draft_write(sw_draft *draft, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t put = write(draft->descriptor, (const char *)data + done, bytes - done);
        if (put < 0 && errno != EINTR)
            return sw_fail_errno("write", draft->path);
        done += (size_t)sw_max(put, 0);
        sw_note_progress();
    }
    return SW_OK;
}

sw_status sw_draft_write_start(sw_draft *draft, const void *data, size_t bytes)
{
    if (lseek(draft->descriptor, 0, SEEK_SET) != 0)
        return sw_fail_errno("write", draft->path);
    return sw_draft_write(draft, data, bytes);
}

/* In stretches, each on its way while the one before is awaited, so that a slow disk is seen to progress. A
 * failed write is reported only once, so the first call to hear of it must not pass it over. */
static sw_status write_back(int descriptor, const char *path)
{
    const int64_t stretch = 16 * SW_MIB, bytes = lseek(descriptor, 0, SEEK_END);
    const unsigned wait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    for (int64_t at = 0; at + stretch < bytes; at += stretch) {
        if (sync_file_range(descriptor, at, 2 * stretch, SYNC_FILE_RANGE_WRITE) != 0 ||
            sync_file_range(descriptor, at, stretch, wait) != 0)
            return errno == ENOSYS || errno == EINVAL ? SW_OK : sw_fail_errno("write", path);
        sw_note_progress();
    }
    return SW_OK;
}

sw_status sw_sync_file(int descriptor, const char *path)
{
    SW_TRY(write_back(descriptor, path));
    return fsync(descriptor) == 0 ? SW_OK : sw_fail_errno("write", path);
}

sw_status sw_draft_sync(sw_draft *draft)
{
    return sw_sync_file(draft->descriptor, draft->path);
}

/* A rename survives a power cut only once its folder is synced. Some file systems cannot, and say EINVAL. */
sw_status sw_sync_folder(const char *folder)
{
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return sw_fail_errno("open the folder", folder);
    sw_status status = fsync(descriptor) == 0 || errno == EINVAL ? SW_OK : sw_fail_errno("write", folder);
    close(descriptor);
    return status;
}

sw_status sw_draft_publish(sw_draft *draft)
{
    SW_TRY(sw_draft_sync(draft));
    if (rename(draft->hidden_path, draft->path) != 0)
        return sw_fail_errno("write", draft->path);
    free(draft->hidden_path);
    draft->hidden_path = NULL;
    sw_path folder;
    SW_TRY(sw_path_split(draft->path, &folder, &(const char *){NULL}));
    return sw_sync_folder(folder.text);
}

void sw_draft_uncache(sw_draft *draft)
{
    posix_fadvise(draft->descriptor, 0, 0, POSIX_FADV_DONTNEED);
}

void sw_draft_close(sw_draft *draft)
{
    if (draft->path)
        close(draft->descriptor);
    if (draft->hidden_path)
        unlink(draft->hidden_path);
    free(draft->path);
    free(draft->hidden_path);
    *draft = (sw_draft){0};
}

sw_status sw_file_put(const char *folder, const char *name, const void *data, size_t bytes)
{
    sw_draft draft;
    SW_TRY(sw_draft_open(&draft, folder, name));
    sw_status status = sw_draft_write(&draft, data, bytes);
    if (status == SW_OK)
        status = sw_draft_publish(&draft);
    sw_draft_close(&draft);
    return status;
}

static sw_status copy_contents(const sw_file *source, sw_draft *draft)
{
    char buffer[32 * SW_KIB];
    for (int64_t done = 0; done < source->bytes; done += (int64_t)sizeof buffer) {
        int64_t bytes = sw_min(source->bytes - done, sizeof buffer);
        SW_TRY(sw_file_read(source, done, bytes, buffer));
        SW_TRY(sw_draft_write(draft, buffer, (size_t)bytes));
    }
    return SW_OK;
}

sw_status sw_draft_append_file(sw_draft *draft, const char *path)
{
    sw_file source;
    SW_TRY(sw_file_open(&source, path));
    sw_status status = copy_contents(&source, draft);
    sw_file_close(&source);
    return status;
}

sw_status sw_file_copy(const char *from, const char *folder, const char *name)
{
    sw_draft draft;
    SW_TRY(sw_draft_open(&draft, folder, name));
    sw_status status = sw_draft_append_file(&draft, from);
    if (status == SW_OK)
        status = sw_draft_publish(&draft);
    sw_draft_close(&draft);
    return status;
}

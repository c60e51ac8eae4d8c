/* Writing files that appear whole or not at all, and clearing away those that never did.
 *
 * A draft is named ".NAME.HOST.PID-ATTEMPT.tmp", and its writer holds a lock on it, which ends with the
 * process. */
#include "formats/file.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"
#include "base/random.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { WEEK_S = 7 * 24 * 3600 };

typedef struct host_tag {
    char text[20];
} host_tag;

/* Stands for the running kernel, since all of its processes see each other's locks. Hosts may share a name.
 */
static host_tag tag_of_host(void)
{
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || !fgets(boot, sizeof boot, file))
        gethostname(boot, sizeof boot - 1);
    if (file)
        fclose(file);
    host_tag tag;
    snprintf(tag.text, sizeof tag.text, ".%016" PRIx64 ".", sw_random_named(0, boot));
    return tag;
}

/* ---- Clearing away ---- */

/* Some shared file systems keep each host's locks to that host, and some have none. So a free lock proves the
 * writer's end only if it ran here. Any other draft must also have been left alone for a week. */
static bool is_abandoned(int folder, const char *name, int descriptor, bool is_from_here)
{
    bool is_locked = flock(descriptor, LOCK_SH | LOCK_NB) == 0;
    if (!is_locked && errno == EWOULDBLOCK)
        return false;
    struct stat opened, named;
    if (fstat(descriptor, &opened) != 0 || fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) != 0 ||
        opened.st_ino != named.st_ino || !S_ISREG(opened.st_mode))
        return false;
    return (is_locked && is_from_here) || opened.st_mtime < time(NULL) - WEEK_S;
}

void sw_remove_abandoned_drafts(const char *folder)
{
    const host_tag here = tag_of_host();
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (fnmatch(".?*.+([0-9])-+([0-9]).tmp", name, FNM_EXTMATCH) != 0)
            continue;
        int descriptor = openat(dirfd(listing), name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (descriptor < 0)
            continue;
        if (is_abandoned(dirfd(listing), name, descriptor, strstr(name, here.text)))
            unlinkat(dirfd(listing), name, 0);
        close(descriptor);
    }
    closedir(listing);
}

/* Fails if another process took the new file for an abandoned one before it was locked. */
static bool lock_new_file(int descriptor)
{
    struct stat facts;
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    return fstat(descriptor, &facts) != 0 || facts.st_nlink > 0;
}

/* ---- Writing ---- */

static sw_status take_file(sw_draft *draft, const sw_path *path, const sw_path *hidden, int descriptor)
{
    *draft = (sw_draft){strdup(path->text), strdup(hidden->text), descriptor};
    if (draft->path && draft->hidden_path)
        return SW_OK;
    close(descriptor);
    unlink(hidden->text);
    free(draft->path);
    free(draft->hidden_path);
    *draft = (sw_draft){0};
    return sw_fail_memory("a file's name");
}

sw_status sw_draft_open(sw_draft *draft, const char *folder, const char *name)
{
    *draft = (sw_draft){0};
    sw_path path, hidden;
    SW_TRY(sw_path_join(&path, folder, name));

    /* mkstemp() would leave the file unreadable to others, whatever the umask. */
    const host_tag host = tag_of_host();
    int descriptor = -1;
    for (int attempt = 0; descriptor < 0; attempt++) {
        char hidden_name[NAME_MAX + 1];
        snprintf(hidden_name, sizeof hidden_name, ".%.200s%s%d-%d.tmp", name, host.text, getpid(), attempt);
        SW_TRY(sw_path_join(&hidden, folder, hidden_name));
        descriptor = open(hidden.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0 && errno != EEXIST)
            return sw_fail_errno("write", path.text);
        if (descriptor >= 0 && !lock_new_file(descriptor)) {
            close(descriptor);
            descriptor = -1;
        }
    }
    return take_file(draft, &path, &hidden, descriptor);
}

/* Gives the locked descriptor of a draft whose writer is gone, or -1. */
static int lock_left_draft(const char *folder, const char *name, sw_path *hidden)
{
    char start[NAME_MAX + 1];
    snprintf(start, sizeof start, ".%.200s%s", name, tag_of_host().text);
    DIR *listing = opendir(folder);
    int descriptor = -1;
    for (const struct dirent *entry; listing && descriptor < 0 && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, start, strlen(start)) != 0 ||
            sw_path_join(hidden, folder, entry->d_name) != SW_OK)
            continue;
        descriptor = open(hidden->text, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
        if (descriptor >= 0 && (flock(descriptor, LOCK_EX | LOCK_NB) != 0 || !sw_path_exists(hidden->text) ||
                                lseek(descriptor, 0, SEEK_END) < 0)) {
            close(descriptor);
            descriptor = -1;
        }
    }
    if (listing)
        closedir(listing);
    return descriptor;
}

sw_status sw_draft_resume(sw_draft *draft, const char *folder, const char *name)
{
    *draft = (sw_draft){0};
    sw_path path, hidden;
    SW_TRY(sw_path_join(&path, folder, name));
    int descriptor = lock_left_draft(folder, name, &hidden);
    return descriptor < 0 ? sw_draft_open(draft, folder, name) : take_file(draft, &path, &hidden, descriptor);
}

void sw_draft_suspend(sw_draft *draft)
{
    if (draft->hidden_path && sw_draft_view(draft).bytes > 0) {
        free(draft->hidden_path);
        draft->hidden_path = NULL;
    }
    sw_draft_close(draft);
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
    flock(draft->descriptor, LOCK_UN); /* on SMB, it would keep readers out */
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
    if (draft->hidden_path)
        unlink(draft->hidden_path);
    if (draft->path)
        close(draft->descriptor);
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

sw_file sw_draft_view(const sw_draft *draft)
{
    return (sw_file){draft->path, lseek(draft->descriptor, 0, SEEK_CUR), .descriptor = draft->descriptor};
}

sw_status sw_draft_append(sw_draft *draft, const sw_file *source)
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
    sw_status status = sw_draft_append(draft, &source);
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

#include "formats/mirror/store.h"

#include "base/disk.h"
#include "base/error.h"
#include "base/list.h"
#include "base/numbers.h"
#include "formats/cache_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { KEY_DIGITS = 16, MOST_KEPT = 16, KEPT_S = 7 * 24 * 3600 };

/* ---- Using a mirror ---- */

/* A model may be gated and data may be secret, so this folder is private even in a cache that is not. */
sw_status sw_mirror_make_store(const char *cache, sw_path *store)
{
    sw_cache_folders folders;
    const char *folder = NULL;
    char name[32];
    snprintf(name, sizeof name, "copies-%u", geteuid());
    SW_TRY(sw_cache_folders_list(&folders, cache));
    SW_TRY(sw_cache_folder_choose(&folders, "copies of rank 0's files", &folder));
    SW_TRY(sw_path_join(store, folder, name));
    struct stat facts;
    if ((mkdir(store->text, 0700) != 0 && errno != EEXIST) || lstat(store->text, &facts) != 0)
        return sw_fail_errno("make the folder", store->text);
    if (facts.st_uid != geteuid())
        return sw_fail(SW_ERR_IO, "'%s' belongs to another user; choose another cache folder (--cache)",
                       store->text);
    return SW_OK;
}

/* Whoever removes a mirror removes its lock last, so a lock that has lost its name is taken anew. */
static sw_status take_lock(const char *path, int *lock)
{
    for (;;) {
        *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (*lock < 0)
            return sw_fail_errno("write", path);
        bool is_interrupted = flock(*lock, LOCK_SH) != 0 && errno == EINTR; /* some file systems have none */
        if (!is_interrupted && sw_path_exists(path)) {
            futimens(*lock, NULL);
            return SW_OK;
        }
        close(*lock);
    }
}

sw_status sw_mirror_hold(sw_mirror *mirror, const char *cache, uint64_t key)
{
    sw_path store, lock, folder;
    char name[32];
    SW_TRY(sw_mirror_make_store(cache, &store));
    snprintf(name, sizeof name, "%016" PRIx64 ".lock", key);
    SW_TRY(sw_path_join(&lock, store.text, name));
    name[KEY_DIGITS] = '\0';
    SW_TRY(sw_path_join(&folder, store.text, name));
    SW_TRY(take_lock(lock.text, &mirror->lock));
    mirror->folder = folder;
    return sw_make_folder(folder.text);
}

void sw_mirror_close(sw_mirror *mirror)
{
    if (*mirror->folder.text)
        close(mirror->lock);
    *mirror->folder.text = '\0';
}

/* ---- Giving up the others ---- */

typedef struct kept {
    char lock_name[KEY_DIGITS + sizeof ".lock"];
    time_t used;
} kept;

typedef SW_LIST(kept) kept_list;

static int latest_first(const void *a, const void *b)
{
    time_t first = ((const kept *)a)->used, second = ((const kept *)b)->used;
    return (first < second) - (first > second);
}

static void list_others(const char *store, const char *own_name, kept_list *others)
{
    DIR *listing = opendir(store);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct stat facts;
        kept other = {0};
        if (strlen(entry->d_name) + 1 != sizeof other.lock_name ||
            fnmatch("+([0-9a-f]).lock", entry->d_name, FNM_EXTMATCH) != 0 ||
            strncmp(entry->d_name, own_name, KEY_DIGITS) == 0 ||
            fstatat(dirfd(listing), entry->d_name, &facts, 0) != 0)
            continue;
        memcpy(other.lock_name, entry->d_name, sizeof other.lock_name);
        other.used = facts.st_mtime;
        if (!SW_PUSH(*others, other))
            break;
    }
    if (listing)
        closedir(listing);
    if (others->n > 1)
        qsort(others->at, others->n, sizeof *others->at, latest_first);
}

static void remove_unless_in_use(const char *store, const kept *other)
{
    sw_path path;
    int lock =
        sw_path_join(&path, store, other->lock_name) == SW_OK ? open(path.text, O_RDWR | O_CLOEXEC) : -1;
    if (lock < 0)
        return;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        sw_path folder = path;
        *strrchr(folder.text, '.') = '\0';
        sw_remove_tree(folder.text);
        unlink(path.text);
    }
    close(lock);
}

sw_status sw_mirror_make_room(const sw_mirror *mirror, int64_t bytes, const char *what)
{
    sw_path store;
    const char *own_name;
    SW_TRY(sw_path_split(mirror->folder.text, &store, &own_name));
    kept_list others = {0};
    list_others(store.text, own_name, &others);
    for (size_t i = others.n; i-- > 0;)
        if (i + 1 >= MOST_KEPT || others.at[i].used < time(NULL) - KEPT_S ||
            sw_free_bytes(store.text) < (double)bytes)
            remove_unless_in_use(store.text, &others.at[i]);
    free(others.at);
    double free_bytes = sw_free_bytes(store.text);
    if (free_bytes < (double)bytes)
        return sw_fail(SW_ERR_IO,
                       "there is no room for a copy of rank 0's %s: it needs %.1f MiB more, and '%s' has "
                       "%.1f MiB free; make room, or choose another cache folder (--cache or XDG_CACHE_HOME)",
                       what, (double)bytes / SW_MIB, store.text, free_bytes / SW_MIB);
    return SW_OK;
}

#include "formats/checkpoint/lock.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The ranks of a killed job take a moment to die. */
static const double LEAST_PATIENCE_S = 2;

static sw_status refuse(int descriptor, const char *folder)
{
    char holder[128] = "";
    ssize_t length = pread(descriptor, holder, sizeof holder - 1, 0);
    return sw_fail(SW_ERR_IO,
                   "the folder '%s' is in use by another job%s%s%s; wait for its end, or choose another",
                   folder, length > 0 ? " (" : "", holder, length > 0 ? ")" : "");
}

/* A job that ends removes the file, and a lock on one that has lost its name would keep nobody out. */
static bool is_still_named(int descriptor, const char *path)
{
    struct stat ours, named;
    return fstat(descriptor, &ours) == 0 && stat(path, &named) == 0 && ours.st_ino == named.st_ino;
}

static void sign(int descriptor)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    if (ftruncate(descriptor, 0) == 0)
        dprintf(descriptor, "process %d on %s", getpid(), host);
}

sw_status sw_lock_take(sw_lock *lock, const char *folder, double patience_s)
{
    sw_path path;
    SW_TRY(sw_path_join(&path, folder, ".lock"));
    for (double start_s = sw_now_s();; sw_sleep_s(20e-3)) {
        int descriptor = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (descriptor < 0)
            return sw_fail(SW_ERR_IO, "cannot write '%s': %s", path.text, strerror(errno));
        bool is_free =
            flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; /* some have no locks */
        if (is_free && is_still_named(descriptor, path.text)) {
            sign(descriptor);
            *lock = (sw_lock){path, descriptor};
            return SW_OK;
        }
        bool is_late = sw_now_s() - start_s > fmax(patience_s, LEAST_PATIENCE_S);
        sw_status status = is_late ? refuse(descriptor, folder) : SW_OK;
        close(descriptor);
        sw_note_progress();
        SW_TRY(status);
    }
}

void sw_lock_release(sw_lock *lock)
{
    if (!*lock->path.text)
        return;
    unlink(lock->path.text);
    close(lock->descriptor);
    *lock->path.text = '\0';
}

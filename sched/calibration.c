#include "sched/calibration.h"

#include "base/disk.h"
#include "base/environment.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Takes more files and blocks than StarPU will. The count of free blocks would not show a quota. */
static int try_to_write(const sw_calibration_folder *folder)
{
    enum { N_FILES = 32 };
    for (int i = 0; i < N_FILES; i++) {
        char path[sizeof folder->path + 16];
        snprintf(path, sizeof path, "%s/%d", folder->path, i);
        int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (file < 0)
            return errno;
        int code = write(file, "", 1) == 1 ? 0 : errno;
        if (close(file) != 0 || code != 0)
            return code ? code : errno;
    }
    return 0;
}

/* Returns an errno. */
static int make_in(const char *parent, sw_calibration_folder *folder)
{
    if (snprintf(folder->path, sizeof folder->path, "%s/shardweave-XXXXXX", parent) >=
        (int)sizeof folder->path)
        return ENAMETOOLONG;
    if (!mkdtemp(folder->path))
        return errno;
    int code = try_to_write(folder);
    sw_remove_tree(folder->path);
    return code != 0 ? code : mkdir(folder->path, S_IRWXU) == 0 ? 0 : errno;
}

sw_status sw_calibration_folder_make(sw_calibration_folder *folder)
{
    const char *parents[] = {sw_environment_temporary_folder(), "/tmp", "/dev/shm"};
    int first_code = 0;
    for (size_t i = 0; i < SW_COUNT(parents); i++) {
        int code = make_in(parents[i], folder);
        if (code == 0)
            return SW_OK;
        first_code = first_code ? first_code : code;
    }
    return sw_fail(SW_ERR_IO,
                   "StarPU's temporary files cannot be written in '%s' (%s), nor in /tmp or /dev/shm; set "
                   "TMPDIR to a folder that has room",
                   parents[0], strerror(first_code));
}

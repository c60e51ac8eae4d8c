#include "base/disk.h"

#include "base/progress.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <sys/statvfs.h>

double sw_free_bytes(const char *folder)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0)
        return INFINITY;
    return (double)disk.f_bavail * (double)disk.f_frsize;
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *walk)
{
    (void)facts, (void)type, (void)walk;
    remove(path);
    sw_note_progress();
    return 0;
}

void sw_remove_tree(const char *path)
{
    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

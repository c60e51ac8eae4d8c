#include "base/stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int sw_standard_stream(const char *path)
{
    struct stat named, stream;
    if (stat(path, &named) != 0)
        return -1;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fstat(descriptor, &stream) == 0 && stream.st_dev == named.st_dev && stream.st_ino == named.st_ino)
            return descriptor;
    return -1;
}

FILE *sw_open_output(const char *path, const char *mode)
{
    int stream = sw_standard_stream(path);
    if (stream < 0)
        return fopen(path, mode);
    int copy = fcntl(stream, F_DUPFD_CLOEXEC, 0);
    FILE *file = copy < 0 ? NULL : fdopen(copy, "w");
    if (copy >= 0 && !file)
        close(copy);
    return file;
}

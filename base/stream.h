/* Outputs that are named by a path, but may be the process's own standard output or error. */
#ifndef SW_BASE_STREAM_H
#define SW_BASE_STREAM_H

#include <stdio.h>

/* STDOUT_FILENO or STDERR_FILENO if `path` leads to the same file, and otherwise -1. */
int sw_standard_stream(const char *path);

/* As fopen() for writing. A standard stream may lead to a job's log, so it is never truncated, and is written
 * from where it has got to. */
FILE *sw_open_output(const char *path, const char *mode);

#endif

#include "formats/outputs/signatures.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/stream.h"
#include "formats/tokens.h"

#include <fnmatch.h>
#include <sys/stat.h>

/* How every release has begun each kind of text, as patterns for fnmatch(). */
static const struct {
    const char *noun, *start;
} signatures[] = {
    [SW_PATH_TOKENS] = {"a token file", NULL},
    [SW_PATH_TRACE] = {"an earlier trace", "{\"displayTimeUnit\":\"ms\",\"traceEvents\":?\n"
                                           "{\"ph\":\"M\",\"name\":\"shardweave\"*"},
    [SW_PATH_GRAPH] = {"an earlier graph", "digraph step {\n  node ?style=filled, fontname=Helvetica*"},
    [SW_PATH_METRICS] = {"an earlier run's metrics",
                         "{\"step\": *, \"loss\": *, \"grad_norm\": *, \"lr\": *, \"tokens\": *"},
    [SW_PATH_REPORT] = {"an earlier report", "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
                                             "<meta http-equiv=*<title>Training *"},
};

static sw_status read_start(const char *path, char *start, size_t capacity)
{
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    sw_status status = sw_file_read(&file, 0, sw_min(file.bytes, (int64_t)capacity), start);
    sw_file_close(&file);
    return status;
}

sw_status sw_check_replaceable(const sw_path_use *use)
{
    struct stat facts;
    if (stat(use->path, &facts) != 0)
        return SW_OK;
    bool is_stream = S_ISCHR(facts.st_mode) || S_ISFIFO(facts.st_mode) || sw_standard_stream(use->path) >= 0;
    if (is_stream && use->role == SW_PATH_TOKENS) /* its header is written last, and it is then renamed */
        return sw_fail(SW_ERR_IO, "%s '%s' is a stream, but a token file needs a file of its own", use->name,
                       use->path);
    if (is_stream || (S_ISREG(facts.st_mode) && facts.st_size == 0))
        return SW_OK;
    if (!S_ISREG(facts.st_mode))
        return sw_fail(SW_ERR_IO, "%s '%s' is %s; name a file", use->name, use->path,
                       S_ISDIR(facts.st_mode) ? "a folder" : "a disk or a socket");

    char start[512] = "";
    SW_TRY(read_start(use->path, start, sizeof start - 1));
    const char *pattern = signatures[use->role].start;
    if (pattern ? fnmatch(pattern, start, 0) == 0 : sw_starts_token_file(start))
        return SW_OK;
    return sw_fail(SW_ERR_IO,
                   "%s '%s' exists and is not %s, so it stays; choose another file, or remove that",
                   use->name, use->path, signatures[use->role].noun);
}

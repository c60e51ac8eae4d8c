/* The mirror of a single file. */
#include "formats/mirror/mirror.h"

#include "base/error.h"
#include "base/guest.h"
#include "formats/ranks.h"

#include <stdio.h>
#include <string.h>

sw_status sw_mirror_open_file(sw_context *context, const char *path, sw_mirror_options options,
                              sw_mirror *mirror, sw_path *found)
{
    SW_TRY(sw_ranks_agree(context, sw_path_join(found, "", path)));
    char name[NAME_MAX + 1] = ""; /* stays empty if rank 0 cannot read the file */
    if (sw_ranks_own(context) == 0 && sw_file_size(path, &(int64_t){0}) == SW_OK)
        snprintf(name, sizeof name, "%s", strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
    SW_TRY(sw_ranks_broadcast(context, name, sizeof name));
    const sw_mirror_request request = {
        "file", 1, &(const char *){name}, &path, sw_ranks_own(context) > 0 && *name && !sw_mirror_finds(path),
        options};
    SW_TRY(sw_mirror_open(context, &request, mirror));
    return sw_ranks_agree(context,
                          request.is_wanted ? sw_path_join(found, mirror->folder.text, name) : SW_OK);
}

sw_status sw_mirror_file(sw_context *context, const char *path, const sw_mirror_options *options, char *found,
                         size_t capacity)
{
    SW_AS_GUEST;
    if (!path || !found)
        return sw_ranks_agree(context, sw_fail(SW_ERR_ARGUMENT, "sw_mirror_file: path or found is NULL"));
    sw_mirror_options chosen;
    SW_TRY(sw_ranks_agree(context, sw_struct_import(&chosen, sizeof chosen, options, "sw_mirror_options")));
    sw_mirror mirror = {0}; /* the caller may use it until the process ends, so it stays open */
    sw_path copy;
    SW_TRY(sw_mirror_open_file(context, path, chosen, &mirror, &copy));
    return sw_ranks_agree(context, sw_path_export(&copy, "the file's path", found, capacity));
}

#include "formats/cache_folder.h"

#include "base/environment.h"
#include "base/error.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

sw_status sw_cache_folders_list(sw_cache_folders *folders, const char *given)
{
    folders->n = 0;
    folders->is_given = given;
    if (given)
        return sw_path_join(&folders->at[folders->n++], "", given);
    const char *caches = sw_environment_value("XDG_CACHE_HOME"), *home = sw_environment_value("HOME");
    if (caches && *caches == '/')
        SW_TRY(sw_path_join(&folders->at[folders->n++], caches, "shardweave"));
    else if (home && *home == '/')
        SW_TRY(sw_path_join(&folders->at[folders->n++], home, ".cache/shardweave"));
    char name[32];
    snprintf(name, sizeof name, "shardweave-%u", geteuid());
    return sw_path_join(&folders->at[folders->n++], sw_environment_temporary_folder(), name);
}

bool sw_cache_folder_is_trusted(const sw_cache_folders *folders, size_t index)
{
    struct stat facts;
    if (folders->is_given || index + 1 < folders->n)
        return true;
    return lstat(folders->at[index].text, &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == geteuid();
}

/* Tokens can be read back as the text, so a default folder is its user's alone. */
static sw_status make_writable(const sw_cache_folders *folders, size_t index)
{
    const char *folder = folders->at[index].text;
    bool existed = sw_path_exists(folder);
    SW_TRY(sw_make_folder(folder));
    if (!sw_cache_folder_is_trusted(folders, index))
        return sw_fail(SW_ERR_IO, "'%s' belongs to another user", folder);
    if ((!existed && !folders->is_given && chmod(folder, 0700) != 0) || access(folder, W_OK | X_OK) != 0)
        return sw_fail_errno("write to", folder);
    return SW_OK;
}

sw_status sw_cache_folder_choose(const sw_cache_folders *folders, const char *what, const char **folder)
{
    for (size_t i = 0; i < folders->n; i++) {
        *folder = folders->at[i].text;
        if (make_writable(folders, i) == SW_OK)
            return SW_OK;
    }
    return sw_fail(SW_ERR_IO, "there is no place for %s: %s; choose another cache folder (--cache)", what,
                   sw_last_error());
}

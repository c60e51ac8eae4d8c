#include "models/originals.h"

#include "base/environment.h"
#include "base/numbers.h"
#include "formats/model/model_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { MOST_NAMED_TEMPLATES = 64 }; /* each takes a descriptor */

sw_status sw_visit_named_templates(const char *templates, sw_template_visitor *visit, void *user)
{
    if (!sw_path_exists(templates))
        return SW_OK;
    DIR *listing = opendir(templates);
    if (!listing)
        return sw_fail_errno("list the folder", templates);
    sw_status status = SW_OK;
    int n_found = 0;
    for (const struct dirent *entry; status == SW_OK && (entry = readdir(listing));) {
        if (fnmatch("*.jinja", entry->d_name, FNM_PERIOD) != 0)
            continue;
        sw_path name, path;
        snprintf(name.text, sizeof name.text, SW_NAMED_TEMPLATES "/%s", entry->d_name);
        status =
            ++n_found <= MOST_NAMED_TEMPLATES
                ? sw_path_join(&path, templates, entry->d_name)
                : sw_fail(SW_ERR_FORMAT, "'%s' has more than the limit of %d chat templates; remove some",
                          templates, MOST_NAMED_TEMPLATES);
        if (status == SW_OK)
            status = visit(user, name.text, path.text);
    }
    closedir(listing);
    return status;
}

static bool replace_with_copy(sw_file *file, const char *folder)
{
    struct rlimit limit; /* writing past it would raise SIGXFSZ */
    sw_path path;
    if ((getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)file->bytes) ||
        sw_path_join(&path, folder, ".shardweave-XXXXXX") != SW_OK)
        return false;
    int copy = mkostemp(path.text, O_CLOEXEC);
    if (copy < 0)
        return false;
    unlink(path.text);
    off_t done = 0;
    while (done < file->bytes && sendfile(copy, file->descriptor, &done, (size_t)(file->bytes - done)) > 0)
        continue;
    bool is_whole = done == file->bytes;
    close(is_whole ? file->descriptor : copy);
    if (is_whole)
        file->descriptor = copy;
    return is_whole;
}

void sw_originals_copy_to(sw_originals *originals, const char *folder)
{
    SW_EACH (original, originals->list)
        if (original->file.path && !original->is_copy)
            original->is_copy = replace_with_copy(&original->file, folder);
}

static sw_status keep_file(void *user, const char *name, const char *path)
{
    sw_originals *originals = user;
    if (!SW_PUSH(originals->list, (sw_original){0}))
        return sw_fail_memory("a list of files");
    sw_original *kept = &originals->list.at[originals->list.n - 1];
    snprintf(kept->name, sizeof kept->name, "%s", name);
    return sw_file_open(&kept->file, path);
}

static sw_status keep_all(sw_originals *originals, const char *folder)
{
    sw_path path;
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++) {
        SW_TRY(sw_folder_file(&path, folder, sw_companions[i]));
        if (sw_path_exists(path.text))
            SW_TRY(keep_file(originals, sw_companions[i], path.text));
    }
    SW_TRY(sw_folder_file(&path, folder, SW_NAMED_TEMPLATES));
    return sw_visit_named_templates(path.text, keep_file, originals);
}

void sw_originals_keep(sw_originals *originals, const char *folder)
{
    sw_error_keep(&originals->failure, keep_all(originals, folder));
    sw_originals_copy_to(originals, sw_environment_temporary_folder());
}

void sw_originals_close(sw_originals *originals)
{
    SW_EACH (original, originals->list)
        sw_file_close(&original->file);
    free(originals->list.at);
}

const sw_file *sw_originals_find(const sw_originals *originals, const char *name)
{
    SW_EACH (original, originals->list)
        if (strcmp(original->name, name) == 0)
            return &original->file;
    return NULL;
}

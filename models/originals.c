#include "models/originals.h"

#include "base/environment.h"
#include "base/numbers.h"
#include "formats/model_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static void replace_with_copy(sw_file *file)
{
    sw_path path;
    if (sw_path_join(&path, sw_environment_temporary_folder(), "shardweave-XXXXXX") != SW_OK)
        return;
    int copy = mkostemp(path.text, O_CLOEXEC);
    if (copy < 0)
        return;
    unlink(path.text);
    off_t done = 0;
    while (done < file->bytes && sendfile(copy, file->descriptor, &done, (size_t)(file->bytes - done)) > 0)
        continue;
    close(done == file->bytes ? file->descriptor : copy);
    if (done == file->bytes)
        file->descriptor = copy;
}

static sw_status keep_file(void *user, const char *name, const char *path)
{
    sw_originals *originals = user;
    if (!SW_PUSH(originals->list, (sw_original){0}))
        return sw_fail_memory("a list of files");
    sw_original *kept = &originals->list.at[originals->list.n - 1];
    snprintf(kept->name, sizeof kept->name, "%s", name);
    SW_TRY(sw_file_open(&kept->file, path));
    replace_with_copy(&kept->file);
    return SW_OK;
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

#include "formats/outputs/location.h"

#include "base/text.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40 }; /* as in Linux */

bool sw_location_ascend(sw_path *location)
{
    char *slash = strrchr(location->text, '/');
    if (!slash || !slash[1])
        return false;
    slash[slash == location->text] = '\0';
    return true;
}

const char *sw_location_name(const sw_path *location)
{
    const char *slash = strrchr(location->text, '/');
    return slash ? slash + 1 : location->text;
}

void sw_locate(const char *path, sw_path *location)
{
    sw_path pending = {""}, target;
    sw_append(pending.text, sizeof pending.text, "%s", path);
    if (*path == '/' || !getcwd(location->text, sizeof location->text))
        *location = (sw_path){"/"};
    int n_links = 0;
    for (const char *at = pending.text; *(at += strspn(at, "/"));) {
        const char *name = at;
        int length = (int)strcspn(at, "/");
        at += length;
        if (length <= 2 && strncmp(name, "..", (size_t)length) == 0) {
            if (length == 2)
                sw_location_ascend(location);
            continue;
        }
        sw_append(location->text, sizeof location->text, "%s%.*s", location->text[1] ? "/" : "", length,
                  name);
        ssize_t bytes = readlink(location->text, target.text, sizeof target.text - 1);
        if (bytes < 0 || n_links++ >= MOST_LINKS)
            continue;
        target.text[bytes] = '\0';
        sw_location_ascend(location);
        if (*target.text == '/')
            *location = (sw_path){"/"};
        sw_append(target.text, sizeof target.text, "%s", at);
        pending = target;
        at = pending.text;
    }
}

void sw_locate_in(const char *folder, const char *name, sw_path *location)
{
    sw_path joined = {""};
    sw_append(joined.text, sizeof joined.text, "%s/%s", folder, name);
    sw_locate(joined.text, location);
}

bool sw_is_same_file(const char *a, const char *b)
{
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

/* Two files that do not exist yet are the same if they have one name in the same folder. */
static bool is_same_location(sw_path a, sw_path b)
{
    while (!sw_is_same_file(a.text, b.text))
        if (strcmp(sw_location_name(&a), sw_location_name(&b)) != 0 || !sw_location_ascend(&a) ||
            !sw_location_ascend(&b))
            return false;
    return true;
}

const char *sw_location_below(const sw_path *location, const sw_path *folder)
{
    sw_path ancestor = *location;
    while (!is_same_location(ancestor, *folder))
        if (!sw_location_ascend(&ancestor))
            return NULL;
    return location->text + (ancestor.text[1] || !location->text[1] ? strlen(ancestor.text) : 0);
}

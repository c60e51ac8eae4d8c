/* Where a path leads, so that two spellings of one file compare equal even before it exists. */
#ifndef SW_FORMATS_OUTPUTS_LOCATION_H
#define SW_FORMATS_OUTPUTS_LOCATION_H

#include "formats/file.h"

/* Makes a path absolute, and resolves its links, "." and "..". Unlike realpath(), it takes files and folders
 * that do not exist yet, and follows links to those. A path that cannot be resolved is kept as far as it
 * fits: whoever opens it reports the reason. */
void sw_locate(const char *path, sw_path *location);

/* The same for a name in a folder. */
void sw_locate_in(const char *folder, const char *name, sw_path *location);

/* Removes the last component. False, with nothing changed, at the root. */
bool sw_location_ascend(sw_path *location);

const char *sw_location_name(const sw_path *location);

/* Whether two paths lead to one existing file, also through hard links and bind mounts. */
bool sw_is_same_file(const char *a, const char *b);

/* NULL unless `location` is `folder` or lies below it. Otherwise the rest of its text, from the slash on. */
const char *sw_location_below(const sw_path *location, const sw_path *folder);

#endif

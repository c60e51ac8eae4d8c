/* The folders in which a rank keeps tokenized text and copies of rank 0's files. */
#ifndef SW_FORMATS_CACHE_FOLDER_H
#define SW_FORMATS_CACHE_FOLDER_H

#include "formats/file.h"

typedef struct sw_cache_folders {
    sw_path at[2]; /* the better first */
    size_t n;
    bool is_given; /* by the user, and then the only one */
} sw_cache_folders;

/* Lists the default folders if `given` is NULL. */
sw_status sw_cache_folders_list(sw_cache_folders *folders, const char *given);

/* Anybody could have made the folder among the temporary files, so that one must be this user's. */
bool sw_cache_folder_is_trusted(const sw_cache_folders *folders, size_t index);

/* Gives the first folder that can be written, and makes it. `what` is what needs the place, for the message.
 */
sw_status sw_cache_folder_choose(const sw_cache_folders *folders, const char *what, const char **folder);

#endif

/* Finds the data files in folders. */
#ifndef SW_FORMATS_FILES_FOLDER_H
#define SW_FORMATS_FILES_FOLDER_H

#include "base/list.h"
#include "formats/files/kind.h"

typedef SW_LIST(char *) sw_file_list;

/* Appends `paths` to `files`, with each folder replaced by the data files in it and below it, sorted by name.
 * Hidden files and those that describe a dataset are left out. A folder is refused if it has no data, or if
 * not all of it seems meant to be learnt together. `options` may be NULL. Free the list whatever the result.
 */
sw_status sw_list_data_files(const char *const *paths, size_t n_paths, const sw_read_options *options,
                             sw_file_list *files);

/* Appends a copy of `path`. */
sw_status sw_file_list_append(sw_file_list *list, const char *path);
void sw_file_list_free(sw_file_list *files);

#endif

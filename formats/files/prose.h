/* Keeps records from being learnt as prose. */
#ifndef SW_FORMATS_FILES_PROSE_H
#define SW_FORMATS_FILES_PROSE_H

#include "formats/files/kind.h"

/* Fails if the file starts like JSON, or like a table with known columns, and names the --format to give. */
sw_status sw_check_prose(const char *path, const sw_read_options *options);

#endif

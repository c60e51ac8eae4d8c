/* Tells an earlier output, which a new one may replace, from somebody's other file. */
#ifndef SW_FORMATS_OUTPUTS_SIGNATURES_H
#define SW_FORMATS_OUTPUTS_SIGNATURES_H

#include <shardweave/outputs.h>

/* For a use that writes a file. SW_ERR_IO if that exists, and is neither empty nor begins as that role's do.
 */
sw_status sw_check_replaceable(const sw_path_use *use);

#endif

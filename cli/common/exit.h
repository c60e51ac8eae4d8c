/* The command's exit statuses. */
#ifndef SW_CLI_COMMON_EXIT_H
#define SW_CLI_COMMON_EXIT_H

#include <shardweave/status.h>

enum { CLI_EXIT_DONE = 0, CLI_EXIT_FAILED = 1, CLI_EXIT_WRONG_FLAG = 2, CLI_EXIT_STOPPED = 75 };

static inline int cli_exit_status(sw_status status)
{
    return status == SW_OK ? CLI_EXIT_DONE : status == SW_ERR_SETTING ? CLI_EXIT_WRONG_FLAG : CLI_EXIT_FAILED;
}

#endif

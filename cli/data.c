/* shardweave data */
#include "cli/job.h"

sw_status cli_data(cli_job *job)
{
    SW_TRY(cli_job_open_model(job));
    return cli_job_open_data(job, false);
}

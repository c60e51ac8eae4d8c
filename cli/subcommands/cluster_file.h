/* A cluster's description as JSON, which `topology --json` writes and `plan --cluster` reads. */
#ifndef SW_CLI_SUBCOMMANDS_CLUSTER_FILE_H
#define SW_CLI_SUBCOMMANDS_CLUSTER_FILE_H

#include <shardweave/insight.h>

#include "base/list.h"

#include <jansson.h>

typedef SW_LIST(sw_host_group) cli_host_groups;

/* Reads a rate as network people write it: 1gbit, 2.5Gbit/s, 400mbit. Returns false if the text is not one.
 */
bool cli_parse_link(const char *text, double *bytes_per_s);

/* Fills in the cluster, whose groups lie in `groups`. Free that list even after a failure. */
sw_status cli_cluster_read(const char *path, sw_cluster *cluster, cli_host_groups *groups);

/* Collective. Gives rank 0 an object that describes the job's hosts, and the other ranks NULL. */
sw_status cli_cluster_describe(sw_context *context, json_t **description);

#endif

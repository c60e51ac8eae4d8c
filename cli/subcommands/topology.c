/* shardweave topology */
#include "base/environment.h"
#include "base/numbers.h"
#include "cli/common/print.h"
#include "cli/job/job.h"
#include "cli/subcommands/cluster_file.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* ---- The mesh ---- */

static int size_of(const sw_mesh *mesh, int dim)
{
    return sw_mesh_size(mesh, sw_mesh_dim_name(mesh, dim));
}

static int coordinate(const sw_mesh *mesh, int index, int dim)
{
    for (int later = sw_mesh_n_dims(mesh) - 1; later > dim; later--)
        index /= size_of(mesh, later);
    return index % size_of(mesh, dim);
}

/* ---- For people ---- */

/* The flattened mesh goes through the ranks host by host. */
static void draw_hosts(const sw_context *context, const sw_mesh *mesh)
{
    int n_ranks = sw_mesh_size(mesh, NULL);
    for (int index = 0, host = -1; index < n_ranks; index++) {
        int rank = sw_mesh_rank(mesh, index);
        sw_rank_info info = cli_rank_info(context, rank);
        if (info.host_index != host)
            cli_print_line("%s: %s, %d core%s", info.host, info.processor, info.n_host_cores,
                           cli_plural(info.n_host_cores));
        host = info.host_index;
        bool is_last =
            index + 1 == n_ranks || cli_rank_info(context, sw_mesh_rank(mesh, index + 1)).host_index != host;
        printf("%s rank %-3d NUMA %s, cache %s, CPUs %s", is_last ? " `-" : " |-", rank, info.numa_nodes,
               info.caches, info.cpus);
        if (info.quota_cores > 0)
            printf(", quota %.3g", info.quota_cores);
        printf(": %d worker%s, %.0f MiB  [", info.n_workers, cli_plural(info.n_workers), info.budget_mib);
        for (int dim = 0; dim < sw_mesh_n_dims(mesh); dim++)
            printf("%s%s %d", dim ? ", " : "", sw_mesh_dim_name(mesh, dim), coordinate(mesh, index, dim));
        puts("]");
        if (info.accelerator_index >= 0)
            cli_print_line("%s            %s %d: %s, %.0f MiB%s%s", is_last ? "  " : " |", info.device,
                           info.accelerator_index, info.accelerator, info.device_budget_mib,
                           *info.fabric ? ", on " : "", info.fabric);
    }
}

/* As nested lists, one line for each index of the first of several dimensions. */
static void draw_mesh(const sw_mesh *mesh)
{
    int n_dims = sw_mesh_n_dims(mesh);
    fputs("mesh ", stdout);
    for (int dim = 0; dim < n_dims; dim++)
        printf("%s%s=%d", dim ? "," : "", sw_mesh_dim_name(mesh, dim), size_of(mesh, dim));
    fputs(":\n ", stdout);
    for (int index = 0; index < sw_mesh_size(mesh, NULL); index++) {
        int outermost = n_dims > 1, dim;
        putchar(' ');
        for (dim = n_dims - 1; dim >= outermost && coordinate(mesh, index, dim) == 0; dim--)
            putchar('[');
        printf("%d", sw_mesh_rank(mesh, index));
        for (dim = n_dims - 1; dim >= outermost && coordinate(mesh, index, dim) == size_of(mesh, dim) - 1;
             dim--)
            putchar(']');
        if (dim < outermost)
            fputs(index + 1 < sw_mesh_size(mesh, NULL) ? "\n " : "\n", stdout);
    }
}

static void draw(const cli_job *job, const sw_mesh *mesh, const sw_link_info *link)
{
    draw_hosts(job->context, mesh);
    if (sw_context_n_hosts(job->context) > 1)
        printf("between hosts: %.3g Gbit/s, %.2g ms\n", link->bytes_per_s * 8e-9, link->latency_s * 1e3);
    draw_mesh(mesh);
}

/* ---- As JSON ---- */

static json_t *describe_rank(const sw_context *context, const sw_mesh *mesh, int index)
{
    int rank = sw_mesh_rank(mesh, index);
    sw_rank_info info = cli_rank_info(context, rank);
    json_t *place = json_object();
    for (int dim = 0; dim < sw_mesh_n_dims(mesh); dim++)
        json_object_set_new(place, sw_mesh_dim_name(mesh, dim), json_integer(coordinate(mesh, index, dim)));
    return json_pack("{s:i, s:s, s:s, s:s, s:s, s:s, s:i, s:f, s:i, s:f, s:s, s:s, s:i, s:s, s:o}", "rank",
                     rank, "host", info.host, "processor", info.processor, "numa_nodes", info.numa_nodes,
                     "caches", info.caches, "cpus", info.cpus, "cores", info.n_cores, "quota_cores",
                     info.quota_cores, "workers", info.n_workers, "budget_mib", info.budget_mib, "device",
                     info.device, "accelerator", info.accelerator, "accelerator_index",
                     info.accelerator_index, "fabric", info.fabric, "place", place);
}

/* Adds the ranks and the mesh to the cluster's description, and prints it. */
static sw_status print_json(const cli_job *job, const sw_mesh *mesh, const sw_link_info *link, json_t *all)
{
    json_t *sizes = json_object(), *ranks = json_array();
    int failed = 0;
    for (int dim = 0; dim < sw_mesh_n_dims(mesh); dim++)
        failed |= json_object_set_new(sizes, sw_mesh_dim_name(mesh, dim), json_integer(size_of(mesh, dim)));
    for (int index = 0; index < job->n_ranks; index++)
        failed |= json_array_append_new(ranks, describe_rank(job->context, mesh, index));
    json_t *more = json_pack("{s:f, s:f, s:o, s:o}", "link_bytes_per_s", link->bytes_per_s, "link_latency_s",
                             link->latency_s, "mesh", sizes, "ranks", ranks);
    failed |= json_object_update(all, more);
    json_decref(more);
    char *text =
        failed ? NULL : json_dumps(all, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10));
    if (!text)
        return sw_fail(SW_ERR_IO, "the topology cannot be written as JSON; is a name not UTF-8?");
    puts(text);
    free(text);
    return SW_OK;
}

static sw_status describe(const cli_job *job, const sw_mesh *mesh, const sw_link_info *link)
{
    json_t *cluster = NULL;
    sw_status status = cli_cluster_describe(job->context, &cluster);
    if (status == SW_OK)
        status = cli_job_agree(job, job->rank == 0 ? print_json(job, mesh, link, cluster) : SW_OK);
    json_decref(cluster);
    return status;
}

sw_status cli_topology(cli_job *job)
{
    sw_mesh *mesh = NULL;
    sw_link_info link = {.size = sizeof link};
    sw_status status = cli_job_make_mesh(job, &mesh);
    if (status == SW_OK)
        status = sw_context_measure_links(job->context, &link);
    if (status == SW_OK && job->rank == 0 && !job->flags.json)
        draw(job, mesh, &link);
    if (status == SW_OK && job->flags.json)
        status = describe(job, mesh, &link);
    if (status == SW_OK && job->rank == 0 && fflush(stdout) == 0)
        cli_note_stranded_cores(job->context);
    sw_mesh_destroy(mesh);
    return status;
}

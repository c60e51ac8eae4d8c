/* What a host offers a job, as a lone process finds it before any rank is started. */
#include "context/context.h"

#include "mesh/quota.h"

static sw_status survey(hwloc_topology_t topology, hwloc_bitmap_t cpus, const sw_config *config,
                        sw_host_info *info)
{
    sw_locality locality;
    SW_TRY(sw_locality_find(topology, &locality));
    memcpy(info->host, locality.host, sizeof info->host);
    info->n_cores = sw_quota_limit(&locality, sw_cores_choose(topology, &locality, 1, 0, cpus));
    info->n_numa_nodes = sw_cores_count_nodes(topology, cpus);
    SW_TRY(sw_count_accelerators((sw_device_kind)config->device, info->n_cores, &info->n_accelerators));
    int most_workers = config->workers == SW_AUTO ? STARPU_MAXCPUS : info->n_cores;
    info->n_ranks = info->n_accelerators > 0
                        ? info->n_accelerators
                        : sw_cores_count_ranks(topology, cpus, info->n_cores, most_workers);
    return SW_OK;
}

static sw_status describe(const sw_settings *settings, sw_host_info *info)
{
    SW_TRY(sw_settings_status(settings));
    hwloc_topology_t topology;
    SW_TRY(sw_topology_load(&topology));
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    sw_status status =
        cpus ? survey(topology, cpus, sw_settings_config(settings), info) : sw_fail_memory("a set of cores");
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
    return status;
}

sw_status sw_host_describe(const sw_settings *settings, sw_host_info *info)
{
    SW_WITH_TURN;
    sw_settings *defaults = NULL;
    SW_TRY(settings ? SW_OK : sw_settings_create(&defaults));
    sw_host_info found = {0};
    sw_status status = describe(settings ? settings : defaults, &found);
    sw_settings_destroy(defaults);
    return status == SW_OK ? sw_struct_export(info, &found, sizeof found, "sw_host_info") : status;
}

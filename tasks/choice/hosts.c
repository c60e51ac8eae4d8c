/* Describing a running job's hosts, in the form that sw_predict() takes. */
#include <shardweave/insight.h>

#include "tasks/choice/measure.h"
#include "tasks/choice/survey.h"

#include <math.h>
#include <stdlib.h>

/* In each of the two types. */
static const double MEASURING_S = 0.35;

/* Default budgets that are this close count as the same, since no two hosts report quite the same memory. */
static const double SAME_MEMORY = 0.02;

/* What each rank tells the others. */
typedef struct report {
    sw_profile profile;
    sw_device_kind device;
    int n_cpu_workers;
    int64_t memory_bytes, device_memory_bytes;
    sw_speed fp32, bf16;
    bool prefers_bf16;
} report;

static sw_status make_report(sw_context *context, report *own)
{
    const sw_config *config = context->config;
    const sw_device *device = context->attachment.device;
    sw_measurement fp32 = {0}, bf16 = {0};
    SW_TRY(sw_measure_ranks(context, SW_F32, MEASURING_S, &fp32));
    SW_TRY(sw_measure_ranks(context, SW_BF16, MEASURING_S, &bf16));
    *own = (report){sw_own_profile(context),
                    device->kind,
                    (int)sw_max(1, sw_min(context->runtime.n_workers, context->n_cores)),
                    context->budget_bytes,
                    context->attachment.budget_bytes,
                    fp32.slowest,
                    bf16.slowest,
                    config->precision == SW_AUTO ? device->prefers_bf16(config->isa)
                                                 : config->precision == SW_BF16};
    return SW_OK;
}

static sw_kernel_rates rates_of(const sw_speed *speed, double flops_per_s)
{
    return (sw_kernel_rates){speed->flops_per_s / flops_per_s, speed->attention_flops_per_s / flops_per_s,
                             speed->element_flops_per_s / flops_per_s, speed->bytes_per_s / flops_per_s,
                             speed->update_bytes_per_s / flops_per_s};
}

/* Ranks with the same hardware are all given the speed of the slowest, as a trainer treats them alike. */
static sw_host_group describe_rank(const report *reports, int n_ranks, const report *own)
{
    sw_speed fp32 = own->fp32, bf16 = own->bf16;
    for (const report *other = reports; other < reports + n_ranks; other++)
        if (other->profile.hardware == own->profile.hardware) {
            fp32 = sw_slower_speed(fp32, other->fp32);
            bf16 = sw_slower_speed(bf16, other->bf16);
        }
    double flops_per_s = (own->prefers_bf16 ? bf16 : fp32).flops_per_s;
    return (sw_host_group){sizeof(sw_host_group),
                           .count = 1,
                           .n_ranks = 1,
                           .workers = own->n_cpu_workers,
                           .device = sw_device_of(own->device)->name,
                           .gflops = flops_per_s * 1e-9,
                           .memory_bytes = own->memory_bytes,
                           .device_memory_bytes = own->device_memory_bytes,
                           .memory_is_default = !own->profile.budget_is_stated,
                           .fp32 = rates_of(&fp32, flops_per_s),
                           .bf16 = rates_of(&bf16, flops_per_s)};
}

static bool have_same_ranks(const sw_host_group *a, const sw_host_group *b)
{
    double slack_bytes = a->memory_is_default ? SAME_MEMORY * (double)a->memory_bytes : 0;
    return a->device == b->device && a->workers == b->workers && a->gflops == b->gflops &&
           a->memory_is_default == b->memory_is_default && a->device_memory_bytes == b->device_memory_bytes &&
           fabs((double)(a->memory_bytes - b->memory_bytes)) <= slack_bytes;
}

static bool is_lowest_on_host(const sw_rank_order *order, int rank)
{
    sw_range places = sw_rank_order_host(order, order->hosts[rank]);
    for (int64_t place = places.begin; place < places.end; place++)
        if (order->ranks[place] < rank)
            return false;
    return true;
}

/* Makes one group of each run of like ranks on a host. The hosts come in the launcher's order, so ranks that
 * it numbered host by host keep their numbers in the description. */
static size_t group_ranks(const sw_rank_order *order, const report *reports, sw_host_group *groups)
{
    size_t n = 0;
    for (int rank = 0; rank < order->n_ranks; rank++) {
        if (!is_lowest_on_host(order, rank))
            continue;
        sw_range places = sw_rank_order_host(order, order->hosts[rank]);
        for (int64_t place = places.begin; place < places.end; place++) {
            sw_host_group own = describe_rank(reports, order->n_ranks, &reports[order->ranks[place]]);
            own.same_host = place > places.begin;
            if (own.same_host && have_same_ranks(&groups[n - 1], &own))
                groups[n - 1].n_ranks++;
            else
                groups[n++] = own;
        }
    }
    return n;
}

static size_t group_hosts(sw_host_group *groups, size_t n_before)
{
    size_t n = 1;
    for (size_t i = 1; i < n_before; i++) {
        sw_host_group *last = &groups[n - 1];
        bool is_whole_host = !groups[i].same_host && (i + 1 == n_before || !groups[i + 1].same_host);
        if (is_whole_host && !last->same_host && last->n_ranks == groups[i].n_ranks &&
            have_same_ranks(last, &groups[i])) {
            last->count++;
            last->memory_bytes = sw_min(last->memory_bytes, groups[i].memory_bytes);
        } else {
            groups[n++] = groups[i];
        }
    }
    return n;
}

static sw_status describe(sw_context *context, report *reports, sw_host_group *groups,
                          sw_host_group_fn *visit, void *user)
{
    report own;
    sw_link_info link = {.size = sizeof link};
    SW_TRY(make_report(context, &own));
    bool is_symmetric = false;
    SW_TRY(sw_context_measure_links(context, &link));
    SW_TRY(sw_context_find_link_symmetry(context, &is_symmetric));
    SW_TRY(sw_context_break(context, sw_transport_all_gather(context->transport, &own, sizeof own, reports)));
    size_t n = visit ? group_hosts(groups, group_ranks(context->order, reports, groups)) : 0;
    for (size_t i = 0; i < n; i++) {
        groups[i].link_bytes_per_s = groups[i].same_host ? 0 : link.bytes_per_s / SW_LINK_EFFICIENCY;
        groups[i].link_is_symmetric = is_symmetric && !groups[i].same_host;
        visit(user, &groups[i]);
    }
    return SW_OK;
}

sw_status sw_context_describe_hosts(sw_context *context, sw_host_group_fn *visit, void *user)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_context_describe_hosts: the context is NULL");
    report *reports = calloc((size_t)context->n_ranks, sizeof *reports);
    sw_host_group *groups = calloc((size_t)context->n_ranks, sizeof *groups);
    sw_status status = sw_agree(context, reports && groups ? SW_OK : sw_fail_memory("the list of hosts"));
    if (status == SW_OK && reports && groups)
        status = describe(context, reports, groups, visit, user);
    free(reports);
    free(groups);
    return status;
}

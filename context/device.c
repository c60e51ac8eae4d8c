/* Which accelerator each rank takes, and which ranks share a fabric. */
#include "context/context.h"

#include "base/clock.h"
#include "base/environment.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

/* What each rank tells the others. */
typedef struct claim {
    sw_device_kind kind;
    int index;
    char bus_id[sizeof((sw_accelerator){0}.bus_id)];
    bool wants_fabric;
} claim;

typedef struct search {
    sw_context *context;
    sw_accelerator found[SW_MOST_ACCELERATORS];
    int n_found;
    claim *claims; /* by rank */
    bool *rivals;  /* likewise */
} search;

/* ---- Finding them ---- */

/* PoCL starts its threads here, and its LLVM takes over signals that are the program's. SIGFPE it needs. */
static sw_status list(const sw_device *device, int n_cores, sw_accelerator *found, int *n_found)
{
    char n_threads[16];
    snprintf(n_threads, sizeof n_threads, "%d", n_cores);
    sw_loan loan = {.name = "POCL_MAX_PTHREAD_COUNT", .value = n_threads};
    struct sigaction actions[SIGSYS + 1];
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &actions[number]);
    sw_environment_lend(&loan, 1);
    sigset_t mask = sw_signals_block();
    sw_status status = device->driver->list(found, n_found);
    sw_signals_restore(&mask);
    sw_environment_take_back(&loan, 1);
    for (int number = 1; number <= SIGSYS; number++)
        if (number != SIGFPE)
            sigaction(number, &actions[number], NULL);
    return status == SW_OK
               ? SW_OK
               : sw_fail(status, "the device %s was asked for, but %s", device->name, sw_last_error());
}

sw_status sw_count_accelerators(sw_device_kind kind, int n_cores, int *n)
{
    sw_accelerator found[SW_MOST_ACCELERATORS];
    *n = 0;
    return sw_device_of(kind)->driver ? list(sw_device_of(kind), n_cores, found, n) : SW_OK;
}

static sw_status list_for_rank(void *argument)
{
    search *s = argument;
    return list(s->context->attachment.device, s->context->n_cores, s->found, &s->n_found);
}

/* StarPU counts a process's devices once, and a job on the CPU hides them so as not to load their drivers. */
static sw_status look(search *s)
{
    static const sw_device *first;
    const sw_device *device = s->context->attachment.device;
    if (device->driver && first && first != device)
        return sw_fail(SW_ERR_STATE,
                       "the device %s was asked for, but this process has had a context on %s; its first "
                       "context must be on the accelerator",
                       device->name, first->name);
    SW_TRY(device->driver ? sw_context_on_own_cores(s->context, list_for_rank, s) : SW_OK);
    first = first ? first : device;
    return SW_OK;
}

/* ---- Sharing them out ---- */

static sw_status exchange_claims(const search *s)
{
    const sw_context *context = s->context;
    const sw_attachment *own = &context->attachment;
    claim mine;
    memset(&mine, 0, sizeof mine);
    mine.kind = own->device->kind;
    mine.index = own->index;
    mine.wants_fabric = own->driver && own->driver->fabric && context->config->nccl;
    memcpy(mine.bus_id, own->accelerator.bus_id, sizeof mine.bus_id);
    return sw_transport_all_gather(context->transport, &mine, sizeof mine, s->claims);
}

static sw_status choose(const search *s)
{
    sw_context *context = s->context;
    sw_attachment *own = &context->attachment;
    if (!own->driver)
        return SW_OK;
    const char *bus_ids[SW_MOST_ACCELERATORS];
    for (int i = 0; i < s->n_found; i++)
        bus_ids[i] = s->found[i].bus_id;
    for (int rank = 0; rank < context->n_ranks; rank++)
        s->rivals[rank] = s->claims[rank].kind == own->device->kind;
    SW_TRY(sw_context_choose_accelerator(context, bus_ids, s->n_found, s->rivals, &own->index));
    own->accelerator = s->found[own->index];
    return SW_OK;
}

/* Launchers may show each rank its own device as the first, so the address on the bus counts. */
static int count_users(const search *s, int of_rank)
{
    const claim *one = &s->claims[of_rank];
    int n = 0;
    for (const claim *other = s->claims; other < s->claims + s->context->n_ranks; other++)
        n += other->kind == one->kind && strcmp(other->bus_id, one->bus_id) == 0 &&
             (*one->bus_id || other->index == one->index) &&
             sw_share_host(s->context->localities, (int)(other - s->claims), of_rank);
    return n;
}

static void settle(const search *s)
{
    const sw_context *context = s->context;
    sw_attachment *own = &s->context->attachment;
    int n_members = 0;
    for (int rank = 0; rank < context->n_ranks; rank++)
        own->members[rank] = s->claims[rank].wants_fabric ? n_members++ : SW_OFF_FABRIC;
    for (int rank = 0; n_members == 1 && rank < context->n_ranks; rank++)
        own->members[rank] = SW_OFF_FABRIC;
    if (!own->driver)
        return;
    own->fabric = own->members[context->rank] == SW_OFF_FABRIC ? NULL : own->driver->fabric;
    own->stages_messages = (own->fabric ? n_members : 1) < context->n_ranks;
    own->budget_bytes = context->config->device_memory_bytes;
    if (own->budget_bytes == SW_AUTO) /* a tenth is left to the driver and the libraries */
        own->budget_bytes =
            (int64_t)(0.9 * (double)own->accelerator.memory_bytes / count_users(s, context->rank));
}

static sw_status share_out(search *s)
{
    SW_TRY(exchange_claims(s));
    SW_TRY(sw_agree(s->context, choose(s)));
    SW_TRY(exchange_claims(s));

    /* A rank that shares its accelerator stays off the fabric. Each one works that out for itself. */
    claim *mine = &s->claims[s->context->rank];
    mine->wants_fabric = mine->wants_fabric && count_users(s, s->context->rank) == 1;
    SW_TRY(sw_transport_all_gather(s->context->transport, mine, sizeof *mine, s->claims));
    settle(s);
    return SW_OK;
}

sw_status sw_context_claim_device(sw_context *context)
{
    sw_attachment *own = &context->attachment;
    size_t n = (size_t)context->n_ranks;
    own->device = sw_device_of((sw_device_kind)context->config->device);
    own->driver = own->device->driver;
    own->members = calloc(n, sizeof *own->members);
    search s = {context, .claims = calloc(n, sizeof *s.claims), .rivals = calloc(n, sizeof *s.rivals)};
    bool allocated = own->members && s.claims && s.rivals;
    sw_status status = sw_agree(context, allocated ? look(&s) : sw_fail_memory("the list of ranks"));
    if (status == SW_OK && allocated)
        status = share_out(&s);
    free(s.claims);
    free(s.rivals);
    return status;
}

/* ---- The fabric ---- */

static sw_status prepare(const sw_context *context, bool makes_id, sw_fabric_id *id)
{
    const sw_fabric *fabric = context->attachment.fabric;
    SW_TRY(fabric ? fabric->load() : SW_OK);
    return fabric && makes_id ? fabric->make_id(id) : SW_OK;
}

static sw_status join(const sw_context *context, const sw_fabric_id *id, int n_members)
{
    const sw_fabric *fabric = context->attachment.fabric;
    bool joined = !fabric;
    sigset_t mask = sw_signals_block(); /* NCCL starts threads */
    sw_status status =
        joined ? SW_OK : fabric->join(id, context->attachment.members[context->rank], n_members);
    sw_signals_restore(&mask);
    SW_TRY(status);
    while (!joined) {
        sw_sleep_s(1e-3);
        SW_TRY(fabric->poll(&joined));
        SW_TRY(sw_watchdog_check(context->watchdog, SW_OTHER_RANKS, "waits for %s to connect", fabric->name));
    }
    return SW_OK;
}

/* Members are numbered in the rank order, in which an all-gather's parts lie. */
sw_status sw_context_join_fabric(sw_context *context)
{
    int n_members = 0, first = 0;
    for (int place = 0; place < context->n_ranks; place++) {
        int rank = context->order->ranks[place], *member = &context->attachment.members[rank];
        if (*member == SW_OFF_FABRIC)
            continue;
        first = n_members ? first : rank;
        *member = n_members++;
    }
    if (n_members == 0)
        return SW_OK;
    sw_fabric_id id = {0};
    SW_TRY(sw_agree(context, prepare(context, context->rank == first, &id)));
    SW_TRY(sw_context_break(context, sw_transport_broadcast(context->transport, first, &id, sizeof id)));
    SW_TRY(sw_context_break(context, join(context, &id, n_members))); /* the others may still be waiting */
    return sw_agree(context, SW_OK);
}

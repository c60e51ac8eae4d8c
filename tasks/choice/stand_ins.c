#include "tasks/choice/stand_ins.h"

enum { MOST_VARIANTS = 12 };

bool sw_rank_list_add(sw_rank_list *list, int rank)
{
    SW_EACH (listed, *list)
        if (*listed == rank)
            return true;
    return SW_PUSH(*list, rank);
}

typedef struct variant {
    int kind;
    int64_t samples;
    double shard_weight;
    bool is_first_part;
} variant;

static variant variant_of(const sw_described_cluster *cluster, const sw_job *job, int rank)
{
    return (variant){cluster->kind_of[rank], sw_length(sw_job_samples(job, rank)),
                     job->shard_weights ? job->shard_weights[rank] : 1,
                     sw_grid_peers(&job->grid, sw_grid_dim(&job->grid, "tensor"), rank).index == 0};
}

static bool is_among(variant own, const variant *seen, size_t n)
{
    for (const variant *other = seen; other < seen + n; other++)
        if (own.kind == other->kind && own.samples == other->samples &&
            own.shard_weight == other->shard_weight && own.is_first_part == other->is_first_part)
            return true;
    return false;
}

bool sw_pick_stand_ins(const sw_described_cluster *cluster, const sw_job *job, sw_rank_list *list)
{
    variant seen[MOST_VARIANTS];
    size_t n_seen = 0;
    for (const sw_rank_budget *busiest = cluster->budgets; busiest < cluster->budgets + cluster->kinds.n;
         busiest++) {
        if (!sw_rank_list_add(list, busiest->rank))
            return false;
        if (n_seen < MOST_VARIANTS)
            seen[n_seen++] = variant_of(cluster, job, busiest->rank);
    }
    int n_ranks = sw_grid_n_ranks(&job->grid);
    const int *ranks = job->grid.order ? job->grid.order->ranks : NULL;
    for (int place = n_ranks - 1; place >= 0 && n_seen < MOST_VARIANTS; place--) {
        int rank = ranks ? ranks[place] : place;
        variant own = variant_of(cluster, job, rank);
        if (place < n_ranks - 1 && is_among(own, seen, n_seen))
            continue;
        seen[n_seen++] = own;
        if (!sw_rank_list_add(list, rank))
            return false;
    }
    return true;
}

int sw_find_update_peer(const sw_plan *plan, int rank)
{
    const sw_message *largest = NULL;
    SW_EACH (planned, plan->tasks) {
        const sw_task *task = &planned->task;
        for (size_t i = 0; task->kind == SW_UPDATE && i < task->n_messages; i++) {
            const sw_message *m = &task->messages[i];
            largest = m->send && m->peer != rank && (!largest || m->bytes > largest->bytes) ? m : largest;
        }
    }
    return largest ? largest->peer : -1;
}

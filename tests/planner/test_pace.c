/* While a real job chooses its mesh, each rank simulates only its own plan, and the slowest result counts.
 * That result has to agree with a simulation of all the ranks. */
#include "tasks/choice/priorities.h"
#include "tasks/choice/search.h"
#include "tasks/simulate/simulate.h"
#include "tests/planner/described.h"

#include <math.h>

/* With more ranks than rows the shards are far from even, and no rank is like the others on its host. */
enum { MOST_RANKS = TINY_WIDTH };
static const double SLOW_LINK_BYTES_PER_S = 1e4;

static void check_ranks_alone(int n_hosts, int n_ranks)
{
    described d;
    describe_job((description){.n_ranks = n_ranks, .n_hosts = n_hosts}, &d);
    sw_speed speed = sw_cpu_device.nominal_speed;
    sw_machine machine = sw_machine_of(&d.job, speed, speed, SLOW_LINK_BYTES_PER_S);
    sw_workload workloads[MOST_RANKS];
    double slowest_s = 0, together_s = 0;
    for (int rank = 0; rank < n_ranks; rank++) {
        sw_plan plan;
        sw_timing alone;
        REQUIRE_OK(sw_plan_build_unchecked(&d.job, rank, sw_fastest_choice(&d.job), &plan));
        REQUIRE_OK(sw_plan_prioritise(&d.job, &plan));
        REQUIRE_OK(sw_simulate_alone(&d.job, rank, &plan, &machine, &alone));
        REQUIRE_OK(sw_workload_create(&d.job, rank, &plan, &machine, &workloads[rank]));
        slowest_s = fmax(slowest_s, alone.step_s);
        sw_plan_free(&plan);
    }
    REQUIRE_OK(sw_simulate(&d.job.grid, workloads, n_ranks, &together_s));
    CHECK(fabs(slowest_s / together_s - 1) <= 0.1, "%d ranks on %d hosts take %g s alone, and %g s together",
          n_ranks, n_hosts, slowest_s, together_s);
    for (int rank = 0; rank < n_ranks; rank++)
        sw_workload_free(&workloads[rank]);
    forget_job(&d);
}

TEST(the_slowest_rank_alone_keeps_the_pace_of_all_together)
{
    for (int n_hosts = 2; n_hosts <= 4; n_hosts++)
        for (int n_ranks = n_hosts; n_ranks <= MOST_RANKS; n_ranks += n_hosts)
            check_ranks_alone(n_hosts, n_ranks);
}

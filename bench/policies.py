#!/usr/bin/env python3
"""Our scheduling policy against StarPU's own, in turns, on fast and slow links and on unequal cores."""

from functools import partial

from jobs import run_ours
from options import LINK_HELP, case_of, link, make_parser
from turns import median_step_s, print_speeds, speed_ratios, spread, take_turns

STOCK = ["eager", "prio", "lws", "dmda", "dmdas"]


def main() -> None:
    parser = make_parser(__doc__)
    parser.set_defaults(model="gpt2-mini")
    parser.add_argument("--link", type=link, nargs="*", default=[None, 1e9], help=LINK_HELP)
    parser.add_argument("--policies", nargs="+", default=STOCK, help="those to compare with")
    parser.add_argument(
        "--busy-loops",
        dest="loop_counts",
        type=int,
        nargs="*",
        default=[2],
        help="how many share a core with one of a single rank's two workers",
    )
    args = parser.parse_args()

    cases = [case_of(args, link=rate) for rate in args.link]
    cases += [case_of(args, link=None, ranks=1, workers=2, busy_loops=n) for n in args.loop_counts]
    for case in cases:
        print(case, flush=True)
        runs = {
            name: partial(run_ours, case, {"STARPU_SCHED": name}) for name in ["shardweave", *args.policies]
        }
        results = take_turns(runs, args.rounds)
        print_speeds(results, case.tokens)
        _, best = min((median_step_s(results[name]), name) for name in args.policies)
        ratios = speed_ratios(results["shardweave"], results[best])
        print(f"Speed: {spread(ratios, '.2f')} times the best stock policy, {best}.\n")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Our speed and memory against PyTorch FSDP2 in each of its modes, and against the limit, in turns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from jobs import Case, Result, run_ours, run_peer
from limit import run_limit
from options import LINK_HELP, add_peer_flags, case_of, link, make_parser
from turns import Rounds, median_step_s, peak_mib, print_speeds, speed_ratios, spread, take_turns

OURS, LIMIT, PEER = "Shardweave", "The limit", "PyTorch"


@dataclass(frozen=True)
class Comparison:
    case: Case
    results: dict[str, Rounds]

    @property
    def peers(self) -> list[str]:
        return [name for name in self.results if name.startswith(PEER)]

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=lambda name: median_step_s(self.results[name]))

    def speed_over(self, name: str) -> list[float]:
        return speed_ratios(self.results[OURS], self.results[name])

    @property
    def memory_share(self) -> float:
        """Of the leanest peer's."""
        return peak_mib(self.results[OURS]) / min(peak_mib(self.results[name]) for name in self.peers)

    @property
    def start_up_s(self) -> list[float]:
        return [result.start_up_s for result in self.results[OURS]]


def modes_worth_trying(case: Case) -> list[str]:
    if case.ranks == 1:
        return ["mode=single"]
    modes = ["default", "no-reshard"]
    if case.precision == "bf16":
        modes += ["no-reshard,reduce-bf16"]
    if case.link is not None:
        modes += ["prefetch", f"{modes[-1]},prefetch"]
    return modes


def compare(
    case: Case,
    peer: Sequence[object],
    modes: Sequence[str],
    n_rounds: int,
    others: Mapping[str, Callable[[], Result]] | None = None,
) -> Comparison:
    """`peer` is the command that runs PyTorch, and a mode a set of its flags."""
    print(case, flush=True)
    contenders: dict[str, Callable[[], Result]] = {LIMIT: partial(run_limit, case)}
    contenders |= {OURS: partial(run_ours, case), **(others or {})}
    for mode in modes:
        flags = [f"--{flag}" for flag in mode.split(",") if flag != "default"]
        contenders[f"{PEER} {mode}"] = partial(run_peer, case, [*peer, *flags])
    results = take_turns(contenders, n_rounds)
    print_speeds({OURS: results[OURS], **results}, case.tokens)
    return Comparison(case, results)


def main() -> None:
    parser = make_parser(__doc__)
    add_peer_flags(parser)
    parser.add_argument("--link", type=link, default="shm", help=LINK_HELP)
    parser.add_argument(
        "--modes", nargs="*", help="sets of the peer's flags to try: default no-reshard,compile mode=single"
    )
    args = parser.parse_args()
    case = case_of(args)
    modes = modes_worth_trying(case) if args.modes is None else args.modes
    found = compare(case, [args.python, args.peer], modes, args.rounds)
    if modes:
        fastest = found.fastest_peer
        print(f"Speed: {spread(found.speed_over(fastest), '.2f')} times the fastest, {fastest}.")
        print(f"Memory: {found.memory_share:.2f} times the leanest.")
    print(f"Share of the limit: {spread(found.speed_over(LIMIT), '.0%')}.")
    print(f"Start to the end of the first step, less a steady step: {spread(found.start_up_s, '.2f')} s.")


if __name__ == "__main__":
    main()

"""Draws what headline.py --json wrote, a panel for each file. It needs matplotlib.

python bench/chart.py docs/performance.svg 'AVX-512, bf16=bf16.json' 'AVX2, fp32=avx2.json'
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot

CASES = {"standard": "GPT-2, 2 ranks", "smollm2": "SmolLM2, 2 ranks"}
BARS = {"ours": ("Shardweave", "#1f6fb2"), "peer": ("PyTorch", "#d9822b"), "limit": ("The limit", "#b8b8b8")}


def draw_panel(axes: Any, title: str, figures: dict[str, dict[str, float]]) -> None:
    cases = [case for case in CASES if case in figures]
    for place, (key, (label, colour)) in enumerate(BARS.items()):
        rows = [row + 0.27 * (place - 1) for row in range(len(cases))]
        bars = axes.barh(rows, [figures[case][key] for case in cases], 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.0f", padding=2)
    axes.set_yticks(range(len(cases)), [CASES[case] for case in cases])
    axes.set(title=title, xlabel="tokens a second", ylim=(len(cases) - 0.5, -0.5))
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="an .svg or .png file to draw")
    parser.add_argument("panels", nargs="+", metavar="TITLE=FILE")
    args = parser.parse_args()
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, all_axes = pyplot.subplots(
        1, len(args.panels), figsize=(9, 2.4), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, panel in zip(all_axes[0], args.panels, strict=True):
        title, _, file = panel.rpartition("=")
        draw_panel(axes, title, json.loads(Path(file).read_text()))
    figure.legend(
        *all_axes[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(args.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

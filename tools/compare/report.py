"""Prints cairn-compare's figures as Markdown tables, or writes them into the documentation."""

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import plot
from results import SPEED_UNITS, STALL_MS_MAX, Figure, Results, targets_of

COMPARISONS = {
    "prefix": ("restore", "store"),
    "small": ("small restore", "small store"),
    "lookup": ("lookup", "exists"),
    "gets": ("gets",),
    "disk": ("disk restore", "disk store"),
}
PACK_TITLES = {
    "pack: RAM": "Prefixes in the same RAM",
    "pack: disk": "Prefixes on the same disk",
    "pack: restore": "Restore, `unix:`",
    "pack: store": "Store, `unix:`",
    "pack: paced restore": "Restore, `tcp://` at 1 GB/s",
    "pack: paced store": "Store, `tcp://` at 1 GB/s",
    "pack: disk store": "Sustained store to the disk",
}
# Eight NICs of 400 Gb/s.
HOST_BYTES_PER_S = 8 * 400e9 / 8


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def amount(figure: Figure) -> str:
    return f"{number(figure.median)} {figure.unit.replace('us', 'µs')}"


def spread(figure: Figure) -> str:
    ends = f" ({number(figure.least)} to {number(figure.most)})" if figure.count > 1 else ""
    return amount(figure) + ends


def target_rows(results: Results, only_headlines: bool) -> Iterable[list[str]]:
    for target in targets_of(results):
        ours = results.best(target.work, (target.ours,))
        if not ours or (only_headlines and not target.is_headline):
            continue
        other = target.other_of(results, ours)
        if not other:
            yield [target.title, amount(ours), "not measured", "", "", ""]
            continue
        ratio = target.ratio_of(ours, other)
        goal = f"{'≤' if target.is_ceiling else '≥'} {target.ratio:g}"
        verdict = "met" if target.is_met(ratio) else "**missed**"
        against = f"{other.who}: {amount(other)}"
        yield [target.title, amount(ours), against, number(ratio), goal, verdict]


def comparison_table(results: Results, works: tuple[str, ...]) -> str:
    rows = []
    for first in results.contenders(works[0]):
        figures = [results.best(work, (first.who,)) or first for work in works]
        settings = " / ".join(dict.fromkeys(one.setting for one in figures))
        rows.append([first.who, *map(spread, figures), settings])
    return table(["Contender", *(work.split()[-1].title() for work in works), "Best setting"], rows)


def scale_table(results: Results) -> str:
    rows = []
    for few in (one for one in results.figures if one.who == "1x"):
        many = results.best(few.work, ("10x",)) or few
        rows.append([few.work, amount(few), amount(many), number(many.median / few.median)])
    return table(["Ten times the", "Before", "After", "Growth"], rows)


def pack_table(results: Results) -> str:
    rows = [
        [title, amount(plain), amount(packed), number(packed.median / plain.median)]
        for work, title in PACK_TITLES.items()
        if (plain := results.best(work, ("plain",))) and (packed := results.best(work, ("packed",)))
    ]
    return table(["Work", "Plain", "Packed", "Ratio"], rows)


def index_table(results: Results) -> str:
    rows = [
        [
            f"{one.who}, {one.setting}",
            f"{number(one.median)} ns",
            f"{number(1e6 / one.median)} thousand",
            f"{number(HOST_BYTES_PER_S * one.median / 1e9 / 1024)} KiB",
        ]
        for one in results.figures
        if one.work == "store thread"
    ]
    return table(["Call", "For each object", "Objects a second", "Object size for 400 GB/s"], rows)


def stall_cell(stall: Figure | None) -> str:
    if not stall:
        return "not measured"
    return amount(stall) if stall.median <= STALL_MS_MAX else f"**{amount(stall)}**"


def stalls_table(results: Results) -> str:
    sizes = results.store_sizes()
    jobs = dict.fromkeys(one.who for one in results.figures if one.work.startswith("stall, "))
    rows = [
        [job, *(stall_cell(results.best(f"stall, {size}", (job,))) for size in sizes)]
        for job in jobs
    ]
    return table(["Longest stall during", *sizes.values()], rows)


def purge_table(results: Results) -> str:
    rows = [
        [label, amount(time), amount(memory)]
        for size, label in results.store_sizes().items()
        if (time := results.best(f"purge, {size}", ("Cairn",)))
        and (memory := results.best(f"purge memory, {size}", ("Cairn",)))
    ]
    return table(["A purge of", "Takes", "Peak memory beside the pool"], rows)


def baseline_table(results: Results, baseline: Results) -> str:
    """The peers' and the limits' rows show how much the machine itself has changed."""
    before = {(one.work, one.who, one.setting): one for one in baseline.figures}
    rows = []
    for new in results.figures:
        old = before.get((new.work, new.who, new.setting))
        if old and old.median > 0 and new.median > 0:
            growth = new.median / old.median
            gain = growth if new.unit in SPEED_UNITS else 1 / growth
            rows.append([new.work, new.who, new.setting, spread(old), spread(new), number(gain)])
    return table(["Work", "Who", "Setting", "Baseline", "This run", "Times better"], rows)


def tables(results: Results) -> dict[str, str]:
    head = ["Work", "Cairn", "Against", "Ratio", "Target", "Result"]
    return {
        "run": table(["Part", "In this run"], results.notes.items()),
        "headlines": table(head[:4], (row[:4] for row in target_rows(results, True))),
        "targets": table(head, target_rows(results, False)),
        **{name: comparison_table(results, works) for name, works in COMPARISONS.items()},
        "pack": pack_table(results),
        "scale": scale_table(results),
        "index": index_table(results),
        "stalls": stalls_table(results),
        "purge": purge_table(results),
    }


def fill_in(page: Path, all_tables: dict[str, str]) -> None:
    """Replaces what lies between <!-- figures: NAME --> and <!-- end -->."""
    text = re.sub(
        r"(<!-- figures: (\w+) -->).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{all_tables[match[2]] or 'Not measured.'}\n{match[3]}",
        page.read_text(),
        flags=re.DOTALL,
    )
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="cairn-compare's standard output")
    parser.add_argument("--write", type=Path, metavar="CHECKOUT", help="update its pages and plot")
    parser.add_argument("--baseline", type=Path, metavar="FIGURES", help="compare with this run")
    arguments = parser.parse_args()
    results = Results(arguments.figures)
    all_tables = tables(results)
    print("\n\n".join(text for name, text in all_tables.items() if text and name != "headlines"))
    if arguments.baseline:
        print(f"\n{baseline_table(results, Results(arguments.baseline))}")
    if arguments.write:
        fill_in(arguments.write / "README.md", all_tables)
        fill_in(arguments.write / "docs/performance.md", all_tables)
        plot.draw(results, arguments.write / "docs/performance.png")


if __name__ == "__main__":
    main()

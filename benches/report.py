"""Run the benchmarks, and write their table and chart into docs/performance.md.

uv run --group bench python benches/report.py
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/performance.png"
MARKER = "<!-- Everything below is written by benches/report.py. -->"
OURS = "foomtime"


@dataclass
class Case:
    seconds: dict[str, float] = field(default_factory=dict)
    """For one operation, by library."""
    note: str = ""

    def ratios(self):
        ours = self.seconds.get(OURS)
        return {name: s / ours for name, s in self.seconds.items() if ours and name != OURS}


def read(results):
    areas = defaultdict(lambda: defaultdict(Case))
    for bench in (bench for result in results for bench in result["benchmarks"]):
        area, _, name = bench["group"].partition(": ")
        info, case = bench["extra_info"], areas[area][name]
        seconds = info.get("seconds", bench["stats"]["median"] / info.get("operations", 1))
        # A library may be run in several ways, and counts at its best.
        case.seconds[info["library"]] = min(seconds, case.seconds.get(info["library"], seconds))
        case.note = info.get("note", case.note)
    return areas


def comparisons(areas):
    """(area, peer, geometric mean, lowest, highest) of how many times faster we are."""
    for area, cases in areas.items():
        by_peer = defaultdict(list)
        for case in cases.values():
            for peer, ratio in case.ratios().items():
                by_peer[peer].append(ratio)
        for peer, ratios in by_peer.items():
            yield area, peer, geometric_mean(ratios), min(ratios), max(ratios)


def duration(seconds):
    unit, scale = next(
        (u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1]), ("ns", 1e-9)
    )
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def times(ratio):
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def table(header, rows):
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def versions(areas):
    libraries = {
        name for cases in areas.values() for case in cases.values() for name in case.seconds
    }
    found = {}
    for package in {word.strip("(),") for name in libraries for word in name.split()}:
        try:
            found[package] = version("pydantic-ai-slim" if package == "pydantic-ai" else package)
        except (PackageNotFoundError, ValueError):
            continue
    return ", ".join(f"{name} {found[name]}" for name in sorted(found))


def markdown(areas, machine):
    summary = [
        [area, peer, times(mean), "" if low == high else f"{times(low)} to {times(high)}"]
        for area, peer, mean, low, high in comparisons(areas)
    ]
    losses = [
        f"- {area}, {name}: {times(ratio)} {peer}"
        for area, cases in areas.items()
        for name, case in cases.items()
        for peer, ratio in case.ratios().items()
        if ratio < 1
    ]
    sections = [
        "## Summary",
        f"{machine['cpu']['brand_raw']}, {os.cpu_count()} cores, {machine['system']}, "
        f"Python {machine['python_version']}. {versions(areas)}.",
        f"![How many times faster foomtime is than each peer](images/{CHART.name})",
        table(["Work", "Peer", "foomtime is faster by", "Range over cases"], summary),
        "## Where foomtime is slower",
        "\n".join(losses) or "In none of these cases.",
        "## Every case",
    ]
    for area, cases in areas.items():
        libraries = list(dict.fromkeys(name for case in cases.values() for name in case.seconds))
        rows = [
            [f"{name} ({case.note})" if case.note else name]
            + [duration(case.seconds[each]) if each in case.seconds else "" for each in libraries]
            for name, case in cases.items()
        ]
        sections.append(table([area, *libraries], rows))
    return "\n\n".join(sections) + "\n"


def draw(areas):
    from matplotlib.figure import Figure

    rows = list(comparisons(areas))[::-1]
    figure = Figure(figsize=(9, 1 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    means = [mean for _, _, mean, _, _ in rows]
    labels = [f"{area}, against {peer}" for area, peer, *_ in rows]
    bars = axes.barh(labels, [mean - 1 for mean in means], left=1, color="#3572a5")
    axes.bar_label(bars, [times(mean) for mean in means], padding=3, fontsize=8)
    axes.set(xscale="log", xlabel="times faster (geometric mean)", ylim=(-1, len(rows)))
    axes.set_xlim(min(1, *means) * 0.9, max(means) * 2)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=110, metadata={"Software": None})


def measure(file):
    """In a process of its own, so that the collector does not walk other files' peers."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "results.json")
        command = [sys.executable, "-m", "pytest", file, f"--benchmark-json={output}"]
        subprocess.run([*command, "--benchmark-quiet"], cwd=ROOT, check=True)
        return json.loads(output.read_text())


def main():
    results = [measure(file) for file in sorted(ROOT.glob("benches/test_*.py"), reverse=True)]
    areas = read(results)
    method = PAGE.read_text().partition(MARKER)[0]
    PAGE.write_text(f"{method}{MARKER}\n\n{markdown(areas, results[0]['machine_info'])}")
    draw(areas)


if __name__ == "__main__":
    main()

"""Results as rows, and rows as a Markdown table."""

from dataclasses import dataclass, field
from statistics import median

US = "Dispatcher"


@dataclass
class Row:
    """Every sample of one figure. A target is for the ratio if there is an `other`."""

    work: str
    unit: str
    ours: list[float]
    other: str | None = None
    theirs: list[float] = field(default_factory=list)
    at_least: float | None = None
    at_most: float | None = None
    # Its label in the chart, if it belongs there.
    headline: str | None = None

    @property
    def ratio(self):
        return median(self.ours) / median(self.theirs) if self.theirs else None

    @property
    def target(self):
        unit = "x" if self.other else self.unit
        if self.at_least:
            return f"at least {self.at_least:g}{unit}"
        return f"at most {self.at_most:g}{unit}" if self.at_most else ""

    @property
    def verdict(self):
        value = self.ratio if self.other else median(self.ours)
        if value is None or not self.target:
            return ""
        is_met = value >= self.at_least if self.at_least else value <= self.at_most
        return "met" if is_met else "**missed**"


def rounded(value):
    return f"{float(f'{value:.3g}'):,g}"


def table(rows):
    lines = [("Work", "Dispatcher", "Compared with", "Ratio", "Target", "Verdict"), ("---",) * 6]
    for row in rows:
        theirs = f"{row.other}: {_figure(row.theirs, row.unit)}" if row.theirs else ""
        ratio = f"{rounded(row.ratio)}x" if row.theirs else ""
        ours = _figure(row.ours, row.unit)
        lines.append((row.work, ours, theirs, ratio, row.target, row.verdict))
    note = "A figure with a range is the median of repeats; one without was measured once."
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\n{note}"


def _figure(samples, unit):
    spread = f" ({rounded(min(samples))} to {rounded(max(samples))})" if len(samples) > 1 else ""
    return f"{rounded(median(samples))}{unit}{spread}"

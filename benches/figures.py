"""A measured figure, its target, and the tables that show them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """`value`, perhaps beside the `baseline` of `against`. A target bounds their ratio, if any."""

    name: str
    value: float
    unit: str = ""
    against: str = ""
    baseline: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline if self.baseline else None

    @property
    def verdict(self) -> str:
        judged = self.value if self.ratio is None else self.ratio
        if self.at_least is not None:
            return "pass" if judged >= self.at_least else "miss"
        if self.at_most is not None:
            return "pass" if judged <= self.at_most else "miss"
        return ""

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}"
        return "" if self.at_most is None else f"≤ {self.at_most:g}"

    def cells(self) -> list[str]:
        against = ""
        if self.baseline is not None:
            against = f"{self.against}: {rounded(self.baseline)} {self.unit}".rstrip()
        ratio = "" if self.ratio is None else rounded(self.ratio)
        value = f"{rounded(self.value)} {self.unit}".rstrip()
        return [self.name, value, against, ratio, self.target, self.verdict]


def rounded(number: float) -> str:
    """To three significant digits, which is more than one run can vouch for."""
    return f"{float(f'{number:.3g}'):,.10g}"


def line(figure: Figure) -> str:
    return "  {:<66} {:>14}  {:<36} {:>7} {:>7} {}".format(*figure.cells()).rstrip()


def markdown(sections: Mapping[str, Iterable[Figure]]) -> str:
    lines = []
    for name, figures in sections.items():
        lines += [f"### `{name}`", "", "| Figure | Agent | Against | Ratio | Target | |"]
        lines += ["|---|--:|---|--:|--:|---|"]
        lines += [f"| {' | '.join(figure.cells())} |" for figure in figures] + [""]
    return "\n".join(lines)

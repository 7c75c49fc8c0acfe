"""The throughput figures as one bar chart."""

from collections.abc import Iterable
from html import escape

from .figures import Figure, rounded

_AGENT = "polaris-agent"
_COLOURS = {_AGENT: "#1f6feb", "polaris-go": "#d9822b", "nginx": "#8b949e"}
_LABELS, _BARS, _ROW, _TOP = 130, 470, 17, 66


def svg(figures: Iterable[Figure]) -> str:
    groups: dict[str, dict[str, float]] = {}
    for figure in figures:
        if figure.unit != "/s" or figure.baseline is None:
            continue
        if figure.against == "nginx":
            groups.setdefault("Constant reply", {})["nginx"] = figure.baseline
        bars = groups.setdefault(figure.name, {_AGENT: figure.value})
        if figure.against == "polaris-go":
            bars[figure.against] = figure.baseline
    scale = _BARS / max(rate for bars in groups.values() for rate in bars.values())

    parts = [_text(12, 24, "Answers per CPU second of the server", 'font-weight="bold"')]
    for column, (name, colour) in enumerate(_COLOURS.items()):
        x = _LABELS + 125 * column
        parts += [_box(x, 38, 13, colour), _text(x + 18, 49, name)]
    y = _TOP
    for work, bars in groups.items():
        middle = y + _ROW * len(bars) / 2 + 3
        parts.append(_text(_LABELS - 8, middle, work, 'text-anchor="end"'))
        for server, rate in bars.items():
            parts.append(_box(_LABELS, y, rate * scale, _COLOURS[server]))
            parts.append(_text(_LABELS + rate * scale + 5, y + 11, rounded(rate)))
            y += _ROW
        y += 10
    size = f'width="{_LABELS + _BARS + 70}" height="{y}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif"'
            ' font-size="13">',
            f'<rect {size} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="13" fill="{colour}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'

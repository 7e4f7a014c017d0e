"""The headline ratios as an SVG bar chart, in colours that read on light and on dark pages."""

from html import escape

from benchmarks.report import rounded

WIDTH, LEFT, LONGEST_BAR = 760, 230, 450
TOP, ROW_HEIGHT, BAR_HEIGHT = 52, 42, 22
INK, BAR = "#787f87", "#2f81f7"
TITLE = "Dispatcher's speed, as a multiple of each peer's"


def chart(rows):
    shown = [row for row in rows if row.headline and row.ratio]
    if not shown:
        raise SystemExit("there is no ratio to chart; run a case such as burst, with its peers")
    unit = LONGEST_BAR / max(1, *(row.ratio for row in shown))
    bottom = TOP + ROW_HEIGHT * len(shown)
    parts = [_text(12, 26, TITLE, 'font-size="17" font-weight="600"')]
    for place, row in enumerate(shown):
        y, length = TOP + ROW_HEIGHT * place, row.ratio * unit
        value = f"{rounded(row.ratio)}\N{MULTIPLICATION SIGN}"
        parts += [
            _text(LEFT - 12, y + 9, row.headline, 'text-anchor="end" font-weight="600"'),
            _text(LEFT - 12, y + 25, f"against {row.other}", 'text-anchor="end" font-size="12"'),
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" fill="{BAR}"/>',
            _text(LEFT + max(length, unit) + 8, y + 16, value, 'font-weight="600"'),
        ]
    parts += [
        f'<path d="M{LEFT + unit:.1f} {TOP - 8}V{bottom - 8}" stroke="{INK}" '
        'stroke-dasharray="4 3"/>',
        _text(LEFT + unit, bottom + 8, "the peer's speed", 'text-anchor="middle" font-size="12"'),
    ]
    height, content = bottom + 20, "\n".join(parts)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" fill="{INK}" font-size="14" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">\n'
        f"<title>{TITLE}</title>\n{content}\n</svg>\n"
    )


def _text(x, y, words, style):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words, quote=False)}</text>'

"""The rows marked `chart=True`, drawn as panels of bars in one SVG."""

from html import escape

from benchmarks.harness.report import number

# Mid-tones on a clear background, so that one picture suits light and dark pages.
INK, OUR_BAR, OTHER_BAR = "#768390", "#2f81f7", "#9aa4af"
COLUMNS, PANEL_WIDTH, PANEL_HEIGHT = 2, 420, 150
LABEL_WIDTH, BAR_WIDTH, LINE_HEIGHT = 84, 250, 23


def _text(x, y, text, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(text)}</text>'


def _panel(row):
    values = {name: side["value"] for name, side in row["sides"].items() if "value" in side}
    better = "lower" if row["lower_is_better"] else "higher"
    yield _text(0, 16, row["title"], 'font-size="14" font-weight="600"')
    yield _text(0, 33, f"{row['unit']}, {better} is better", 'font-size="12"')
    for index, (name, value) in enumerate(values.items()):
        y = 43 + index * LINE_HEIGHT
        width = BAR_WIDTH * value / max(values.values())
        ours = name == next(iter(row["sides"]))
        style = f'fill="{OUR_BAR}" font-weight="600"' if ours else ""
        yield _text(0, y + 13, name, style)
        yield (
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width:.1f}" height="17" rx="2"'
            f' fill="{OUR_BAR if ours else OTHER_BAR}"/>'
        )
        yield _text(LABEL_WIDTH + width + 6, y + 13, number(value), style)


def as_svg(run):
    rows = [row for each in run["scenarios"].values() for row in each["rows"] if row["chart"]]
    width, height = COLUMNS * PANEL_WIDTH, -(-len(rows) // COLUMNS) * PANEL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img" fill="{INK}" font-size="13"'
        ' font-family="system-ui, Helvetica, Arial, sans-serif">',
        "<title>trio-mcp beside other MCP libraries</title>",
    ]
    for index, row in enumerate(rows):
        down, across = divmod(index, COLUMNS)
        lines.append(f'<g transform="translate({across * PANEL_WIDTH} {down * PANEL_HEIGHT})">')
        lines += [*_panel(row), "</g>"]
    return "\n".join([*lines, "</svg>\n"])

"""A picture as a table for the terminal, or as SVG."""

from __future__ import annotations

import colorsys
from collections.abc import Iterator
from xml.etree import ElementTree

from mxir.tools.pictures import Cell, Panel, Picture

# In pixels. A letter of a monospaced font is about 0.6 times as wide as the font's size.
_FONT_SIZE, _LETTER, _LINE, _PADDING, _MARGIN = 11, 7, 13, 3, 12


def as_table(picture: Picture, width: int | None) -> str:
    """A panel that is wider than `width` characters goes on below, in bands of columns."""
    paragraphs = [[picture.title, *picture.legend]]
    for panel in picture.panels:
        first, *others = _bands(panel, width)
        paragraphs += [panel.captions + first, *others]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _bands(panel: Panel, width: int | None) -> Iterator[list[str]]:
    columns = len(panel.rows[0])
    table = [[str(column) for column in range(columns)]]
    table += [[":".join(cell.labels) for cell in row] for row in panel.rows]
    numbers = ["", *map(str, range(len(panel.rows)))]
    margin, pitch = len(numbers[-1]), 2 + max(len(text) for row in table for text in row)
    per_band = columns if width is None else max(1, (width - margin) // pitch)
    for start in range(0, columns, per_band):
        yield [
            number.rjust(margin) + "".join(text.rjust(pitch) for text in row[start:][:per_band])
            for number, row in zip(numbers, table, strict=True)
        ]


def as_svg(picture: Picture) -> str:
    canvas = _Canvas(picture.title)
    canvas.paragraph([picture.title, *picture.legend])
    for panel in picture.panels:
        canvas.paragraph(panel.captions)
        canvas.grid(panel.rows)
    return canvas.finish()


class _Canvas:
    """It grows downwards, and as wide as its widest part."""

    def __init__(self, title: str) -> None:
        font = {"font-family": "monospace", "font-size": str(_FONT_SIZE), "text-anchor": "middle"}
        self._root = ElementTree.Element("svg", font, xmlns="http://www.w3.org/2000/svg")
        self._right, self._bottom = 0, _MARGIN
        self._add("title", title)
        self._add("rect", width="100%", height="100%", fill="white")

    def _add(self, tag: str, text: str | None = None, **attributes: object) -> None:
        spelled = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(self._root, tag, spelled).text = text

    def paragraph(self, lines: list[str]) -> None:
        """Its first line is a heading."""
        for number, line in enumerate(lines):
            self._bottom += _LINE + _PADDING
            self._right = max(self._right, _MARGIN + len(line) * _LETTER)
            style = {"text_anchor": "start", "font_weight": "normal" if number else "bold"}
            self._add("text", line, x=_MARGIN, y=self._bottom, **style)
        self._bottom += 2 * _PADDING

    def grid(self, rows: list[list[Cell]]) -> None:
        columns = len(rows[0])
        letters = max(len(label) for row in rows for cell in row for label in cell.labels)
        width = max(letters, len(str(columns))) * _LETTER + 2 * _PADDING
        height = len(rows[0][0].labels) * _LINE + 2 * _PADDING
        left, top = _MARGIN + len(str(len(rows))) * _LETTER + 2 * _PADDING, self._bottom + _LINE
        for column in range(columns):
            x = left + column * width + width // 2
            self._add("text", str(column), x=x, y=top - _PADDING, fill="dimgray")
        for number, row in enumerate(rows):
            y = top + number * height
            middle = y + height // 2 + _PADDING
            self._add("text", str(number), x=(_MARGIN + left) // 2, y=middle, fill="dimgray")
            for column, cell in enumerate(row):
                self._cell(cell, left + column * width, y, width, height)
        self._right = max(self._right, left + columns * width)
        self._bottom = top + len(rows) * height + _MARGIN

    def _cell(self, cell: Cell, x: int, y: int, width: int, height: int) -> None:
        channels = colorsys.hls_to_rgb(cell.hue, 0.92 - 0.18 * cell.shade, 0.65)
        colour = "#" + bytes(round(255 * channel) for channel in channels).hex()
        self._add("rect", x=x, y=y, width=width - 1, height=height - 1, fill=colour)
        for line, label in enumerate(cell.labels, 1):
            self._add("text", label, x=x + width // 2, y=y + line * _LINE)

    def finish(self) -> str:
        width, height = str(self._right + _MARGIN), str(self._bottom)
        self._root.attrib.update(width=width, height=height, viewBox=f"0 0 {width} {height}")
        ElementTree.indent(self._root, "")
        return ElementTree.tostring(self._root, "unicode") + "\n"

"""HTML in which all text is escaped unless it was built here."""

import base64
import html
import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesfda.plots.style import signed

DOTS_AN_INCH = 140
PIXELS_AN_INCH = 82  # at which a row of three panels fills the page
MOST_ROWS = 200


class Html(str):
    """Markup, as against text."""


def joined(*parts: Any) -> Html:
    return Html("".join(p if isinstance(p, Html) else html.escape(str(p)) for p in parts))


def tag(name: str, /, *parts: Any, **attributes: Any) -> Html:
    """An element. An attribute's name may end in an underscore, as ``class_`` must.

    >>> tag("p", "<script>", tag("b", 1), class_="note")
    '<p class="note">&lt;script&gt;<b>1</b></p>'
    """
    pairs = "".join(f' {k.rstrip("_")}="{html.escape(str(v))}"' for k, v in attributes.items())
    closing = "" if name in ("img", "meta") else f"</{name}>"
    return Html(f"<{name}{pairs}>{joined(*parts)}{closing}")


def bullets(items: Iterable[Any]) -> Html:
    entries = [tag("li", item) for item in items]
    return tag("ul", *entries) if entries else Html()


def note(*parts: Any) -> Html:
    return tag("p", *parts, class_="note")


def number(value: float) -> str:
    if np.isnan(value):
        return ""
    return signed(f"{value:,.0f}" if 999.95 <= abs(value) < 1e12 else f"{value:#.4g}")


def table(heads: Sequence[str], rows: Sequence[Sequence[Any]], text_columns: int = 1) -> Html:
    """The first `text_columns` are set to the left, and the others are numbers."""

    def line(cells: Sequence[Any], name: str) -> Html:
        shown = [number(cell) if isinstance(cell, float) else cell for cell in cells]
        left, right = shown[:text_columns], shown[text_columns:]
        return tag("tr", *(tag(name, c) for c in left), *(tag(name, c, class_="n") for c in right))

    body = tag("tbody", *(line(row, "td") for row in rows[:MOST_ROWS]))
    whole = tag("div", tag("table", tag("thead", line(heads, "th")), body), class_="scroll")
    more = len(rows) - MOST_ROWS
    return joined(whole, note(f"{more:,} more rows are not shown.")) if more > 0 else whole


def picture(figure: Figure, description: str) -> Html:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the text around it has the name
        figure.savefig(buffer, format="png", dpi=DOTS_AN_INCH, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return tag(
        "img", src=source, alt=description, width=round(PIXELS_AN_INCH * figure.get_figwidth())
    )

"""A report laid out for a console or a notebook."""

import re
import textwrap
from html import escape
from typing import TYPE_CHECKING

from . import wording

if TYPE_CHECKING:
    from .report import Report

_WIDTH, _TOPIC, _COLUMN = 80, 16, 18


def _content(report: "Report") -> tuple[str, list[list[str]], list[wording.Line]]:
    with report.dynamics.working("Report"):
        return wording.headline(report), wording.table(report), list(wording.lines(report))


def plain(report: "Report") -> str:
    headline, table, lines = _content(report)
    rows = [textwrap.fill(headline, _WIDTH)]
    for topic, *cells in table:
        rows.append((topic.ljust(_TOPIC) + "".join(c.ljust(_COLUMN) for c in cells)).rstrip())
    for topic, words in lines:
        indents: dict = {"initial_indent": topic.ljust(_TOPIC), "subsequent_indent": " " * _TOPIC}
        rows.append(textwrap.fill(words, _WIDTH, break_on_hyphens=False, **indents))
    return "\n".join(rows)


def html(report: "Report") -> str:
    headline, table, lines = _content(report)
    style = 'style="text-align: left; vertical-align: top; padding: 0.2em 0.4em"'

    def typeset(words: str) -> str:
        return re.sub(r"`([\w.]+)`", r"<code>\1</code>", escape(words)).replace("+-", "±")

    def tabulate(rows: list) -> str:
        body = "".join(
            f"<tr><th {style}>{topic}</th>"
            + "".join(f"<td {style}>{typeset(cell)}</td>" for cell in cells)
            + "</tr>"
            for topic, *cells in rows
        )
        return f"<table>{body}</table>" if rows else ""

    # The classes keep MathJax from reading a method's name as a formula.
    return (
        f'<div class="mathjax_ignore tex2jax_ignore"><p><b>{escape(headline)}</b></p>'
        f"{tabulate(table)}{tabulate(lines)}</div>"
    )

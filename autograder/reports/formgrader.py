"""The notebook that nbgrader's Formgrader shows."""

import html
import json
from collections.abc import Sequence
from typing import Any

from autograder.formats import prose
from autograder.reports.marking_view import Block, Shown

# Formgrader renders Markdown as it is, scripts and links included. So it is given one line of
# sanitised HTML, in which nothing is left for its Markdown or MathJax to act on.
_INERT = {ord(c): f"&#{ord(c)};" for c in "\n\r$\\`"}
_NOTE = '<pre style="white-space: pre-wrap; word-break: normal; font-family: inherit">{}</pre>'

FOR_MARKERS = "for-markers"
"""The tag of a cell that nbgrader's own feedback must leave out."""


def notebook(blocks: Sequence[Block]) -> str:
    metadata = {"language_info": {"name": "python"}}
    cells = [_cell(block) for block in blocks]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": metadata, "cells": cells})


def _cell(block: Block) -> dict[str, Any]:
    metadata: dict[str, Any] = {"nbgrader": block.flags} if block.flags else {}
    if block.for_markers:
        metadata["tags"] = [FOR_MARKERS]
    cell = {"source": block.text, "metadata": metadata}
    if block.kind == "code":
        outputs = [_output(output) for output in block.outputs]
        return cell | {"cell_type": "code", "execution_count": None, "outputs": outputs}
    if block.kind != "question":
        parts = [str(prose.to_html(block.text)) if block.kind == "text" else _plain(block.text)]
        parts += map(_as_html, block.outputs)
        cell["source"] = f"<div>{''.join(parts).translate(_INERT)}</div>"
    return cell | {"cell_type": "markdown"}


def _plain(text: str) -> str:
    return _NOTE.format(html.escape(text))


def _as_html(output: Shown) -> str:
    if output.kind.startswith("image/"):
        return f'<img alt="A picture" src="data:{output.kind};base64,{output.content}">'
    return _plain(output.content)


def _output(output: Shown) -> dict[str, Any]:
    if output.kind.startswith("image/"):
        return {
            "output_type": "display_data",
            "metadata": {},
            "data": {output.kind: output.content},
        }
    return {"output_type": "stream", "name": output.kind, "text": output.content}

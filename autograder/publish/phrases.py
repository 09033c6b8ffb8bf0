"""Find the English of messages and plots in Python source, where nothing marks it."""

import ast
import builtins
import itertools
import re
from collections.abc import Iterator

from flashcourse.frontend.languages.messages import PLACEHOLDER, SENTENCE_END, VERBATIM

_WORD = r"\b[A-Za-z][a-z]+\b(?![=(_.]\w)"
_HAS_WORDS = re.compile(rf"{_WORD}[,:]?\s|\s{_WORD}|\({_WORD}\)$|\b[KG]iB|[GT]FLOP|FLOP/B|GB/s")
_ANOTHER_SENTENCE = re.compile(r"^\{\w+\} (?=[A-Z][a-z]+ )|(?<=\.)\{\w+\}$")
_MARKUP = re.compile(r'</?[a-z]+[ >]|="|^#|^%%')


def _name(node: ast.AST) -> str:
    """What to call the value of an expression."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name.strip("_").lower() or "value"
        case ast.Subscript(slice=ast.Constant(str(name))):
            return name.replace(" ", "_")
        case ast.Call(args=[inner, *_]) | ast.BinOp(left=inner) | ast.Subscript(value=inner):
            return _name(inner)
    return "value"


def _forms(node: ast.expr) -> list[str]:
    """Each template that an expression can give."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr(parts):
            return ["".join(each) for each in itertools.product(*map(_forms, parts))]
        case ast.FormattedValue(value):
            return _forms(value)
        case ast.IfExp(_, first, second) | ast.BoolOp(ast.Or(), [first, second]):
            return list(dict.fromkeys([*_forms(first), *_forms(second)]))
    return [f"{{{_name(node)}}}"]


def _is_never_shown(node: ast.AST) -> bool:
    """A docstring, a text that is searched for, an option of matplotlib, or an error that is no verdict."""
    match node:
        case ast.Expr(ast.Constant()) | ast.Compare():
            return True
        case ast.Call(ast.Attribute(ast.Name("re"))) | ast.keyword("loc" | "textcoords"):
            return True
        case ast.Raise(ast.Call(ast.Name(kind))):
            return hasattr(builtins, kind) or kind in ("CannotRun", "Unreadable", "UnknownNotebook")
    return False


def _templates(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Constant(str()) | ast.JoinedStr():
            yield from _forms(node)
            inner = (each for each in ast.walk(node) if isinstance(each, ast.Call))
            yield from (form for call in inner for form in _templates(call))
        case ast.Call(ast.Name("counted"), [_, ast.Constant(str(noun))]):
            yield from (f"1 {noun}", f"{{count}} {noun}s")
        case _ if not _is_never_shown(node):
            for child in ast.iter_child_nodes(node):
                yield from _templates(child)


def _numbered(template: str) -> str:
    """No two placeholders have one name, so that a translation can change their order."""
    seen: list[str] = []

    def number(match: re.Match[str]) -> str:
        seen.append(match[1])
        return match[0] if (count := seen.count(match[1])) == 1 else f"{{{match[1]}{count}}}"

    return PLACEHOLDER.sub(number, template)


def of_text(text: str) -> list[str]:
    """Its sentences. Around someone else's words, which may hold full stops, it stays whole."""
    text = _ANOTHER_SENTENCE.sub("", text)
    is_whole = VERBATIM.search(text)
    parts = (part.strip() for part in ([text] if is_whole else SENTENCE_END.split(text)))
    wordy = (part for part in parts if _HAS_WORDS.search(PLACEHOLDER.sub("0", part)))
    return [_numbered(part) for part in wordy if not _MARKUP.search(part)]


def of_code(tree: ast.AST, by_line: bool = True) -> list[str]:
    """A message is cut at its line breaks. A label in a plot keeps them."""
    texts = _templates(tree)
    lines = (line for text in texts for line in (text.splitlines() if by_line else [text]))
    return list(dict.fromkeys(phrase for line in lines for phrase in of_text(line)))

"""Blackboard: `<title>_<user name>_attempt_<time>_<file>`, and a receipt for each attempt."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from autograder.course.received import Handin
from autograder.formats import plain_text, tables
from autograder.formats.errors import Refused
from autograder.formats.files import File, head
from autograder.formats.tables import Table
from autograder.lms.system import Sender, System

_UPLOAD = re.compile(r"(?P<head>.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?P<rest>_.+|\.txt)")
_RECEIPT = re.compile(r"^\W*[^:\n]+: *(?P<name>.*) \((?P<id>[^()\n]+)\)\s*$", re.MULTILINE)
# "Quiz [Total Pts: 10 Score] |123". A calculated column has "up to 10", and cannot be uploaded.
_POINTS = re.compile(r"\[[^\[\]:]*: *(?P<points>\d[\d.,]*) *(?P<shown>[^\[\]]*)\](?: *\|\d+)?\s*$")
_SUFFIX = re.compile(r"\s*\[[^\[\]]*\] *\|\d+\s*$")

# After a receipt's first lines come the text box, the comments and the files, each under a heading.
_ENGLISH_HEADING = re.compile(r"^(?:Submission Field|Comments|Files):[ \t]*$", re.MULTILINE)
_HEADING = re.compile(r"(?<=\n\n)[^\n:：]{1,40}[:：][ \t]*$", re.MULTILINE)
_FILE_LINES = re.compile(r"^\t.*[:：].*\n\t.*_attempt_\d{4}(?:-\d\d){5}_.*$", re.MULTILINE)
_NOTHING_TYPED = re.compile(
    r"There (?:is no student submission text data|are no student comments) for this assignment\.?"
    r"|No files were attached to this submission\.?"
)


def _is_receipt(name: str) -> bool:
    match = _UPLOAD.fullmatch(name)
    return bool(match and match["rest"] == ".txt")


def _receipts(files: Iterable[File]) -> Iterator[File]:
    return (file for file in files if _is_receipt(file.parts[0]))


def _fields(receipt: str) -> list[str]:
    """The text box and the comments, unless they are known to be empty."""
    heading = _ENGLISH_HEADING if _ENGLISH_HEADING.search(receipt) else _HEADING
    _, *fields = (field.strip() for field in heading.split(_FILE_LINES.sub("", receipt)))
    texts = (plain_text.of_html(field) if field.startswith("<") else field for field in fields)
    return [text for text in texts if text and not _NOTHING_TYPED.fullmatch(text)]


class Blackboard(System):
    name, title = "blackboard", "Blackboard"
    sender_column = "username"
    excuse_by_hand = "add an exemption"
    feedback_advice = (
        "named after Blackboard's attempts. We know of no bulk upload there, so attach them one "
        "by one"
    )

    def sender(self, name: str, is_folder: bool, people: Mapping[str, str]) -> Sender | None:
        if (match := _UPLOAD.fullmatch(name)) is None:
            return None
        # The title and the user name may both hold underscores; only a receipt says where one ends.
        words = match["head"].split("_")
        endings = ("_".join(words[start:]) for start in range(1, len(words)))
        username = next((ending for ending in endings if ending in people), words[-1])
        time = "{}-{}-{}T{}:{}:{}".format(*match["time"].split("-"))
        is_receipt = match["rest"] == ".txt"
        return Sender(username, people.get(username, ""), self.name, time, is_receipt=is_receipt)

    def people_in(self, files: Iterable[File]) -> dict[str, str]:
        people = {}
        for file in _receipts(files):
            if line := _RECEIPT.match(head(file).decode(errors="replace")):
                people[line["id"]] = line["name"]
        return people

    def receipts_with_text(self, files: Iterable[File]) -> set[str]:
        """In another language, the words for an empty field are those that most students share."""
        texts = {str(file): plain_text.decoded(head(file, None)) for file in _receipts(files)}
        fields = {name: _fields(text) for name, text in texts.items()}
        senders = defaultdict(set)
        for name in (name for name, text in texts.items() if not _ENGLISH_HEADING.search(text)):
            for field in fields[name]:
                senders[field].add(name.rpartition("_attempt_")[0])
        half = len({name.rpartition("_attempt_")[0] for name in texts}) / 2
        usual = {field for field, own in senders.items() if len(own) > max(2, half)}
        return {name for name, own in fields.items() if not usual.issuperset(own)}

    def typed_in(self, handin: Handin, text: str) -> str:
        return "\n\n".join(_fields(text)) if _is_receipt(handin.file) else text

    def own_path(self, handin: Handin) -> str:
        if _is_receipt(handin.file):
            return f"typed at {handin.time.replace('T', ' ')}.txt"
        match = _UPLOAD.fullmatch(handin.file)
        return match["rest"].removeprefix("_") if match else handin.file

    def is_its_gradebook(self, table: Table) -> bool:
        return bool(self.grade_columns(table))

    def grade_columns(self, table: Table) -> list[int]:
        return [i for i, heading in enumerate(table.header) if _POINTS.search(heading)]

    def title_of(self, heading: str) -> str:
        return _SUFFIX.sub("", heading)

    def possible(self, table: Table, column: int) -> float | None:
        heading = table.header[column]
        if "Pts: up to" in heading:
            raise Refused(f"Blackboard calculates {heading!r}, and takes no grades for it.")
        if (match := _POINTS.search(heading)) is None:
            return None
        if (shown := match["shown"]).startswith(("Percent", "Letter", "Complete", "Text")):
            raise Refused(
                f"{heading!r} is shown as {shown}. Set it to Score, and download it again."
            )
        return tables.grouped_number(match["points"])

    def for_upload(self, table: Table) -> Table:
        return replace(table, quoted=True)

    def feedback_path(self, handin: Handin, student: str, page: str) -> str:
        return f"{handin.file.partition('/')[0].rpartition('.')[0]}_{page}"

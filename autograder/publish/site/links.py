"""The places beyond the site that its publisher names."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from autograder.formats.errors import Refused
from autograder.publish.bundles import addresses

_ON_GITHUB = re.compile(r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?")


@dataclass(frozen=True)
class Links:
    repository: str = ""
    colab: Mapping[str, str] = field(default_factory=dict)
    """By the lesson's name."""

    @classmethod
    def of(cls, repository: str, notebooks_at: str, lessons: Collection[str]) -> "Links":
        repository = repository and addresses.checked("--repository", repository)
        colab = addresses.of_notebooks(notebooks_at, lessons)
        if any("@" in urlsplit(address).netloc for address in (repository, *colab.values())):
            raise Refused("The address holds a login, which every reader would see. Leave it out.")
        return cls(repository, colab)

    @property
    def codespace(self) -> str:
        found = _ON_GITHUB.fullmatch(self.repository)
        return f"https://codespaces.new/{found[1]}" if found else ""

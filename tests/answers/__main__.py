"""`python -m tests.answers` prints the collection as JSON, which a benchmark reads from a pipe."""

import dataclasses
import json

from tests.answers import for_benchmarks

if __name__ == "__main__":
    print(json.dumps([dataclasses.asdict(answer) for answer in for_benchmarks()]))

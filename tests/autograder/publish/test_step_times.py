"""A recording of notebook 12's steps, from the instructor's file to the student's plot. The times are made up."""

import json

import matplotlib.pyplot as plt
import pytest

from flashcourse import plots, step_times
from flashcourse.core import paths
from flashcourse.step_times import StepTimes
from tests.support.instructor import flashgrade

TIMES = StepTimes(
    gpu="Synthetic $^$ GPU",
    versions={"torch": "2.11.0", "triton": "3.6.0"},
    date="2027-01-05",
    workload="T=4096",
    milliseconds={"notebook 5": 2.0, "1. base 2": 1.6, "2. two loops": 1.7},
    not_timed={"5. descriptors": "did not run here"},
)


@pytest.fixture
def drawn(monkeypatch):
    """All the text of each figure that is shown."""
    texts = []

    def show():
        plt.gcf().canvas.draw()
        texts.extend(" ".join(t.get_text().split()) for t in plt.gcf().findobj(plt.Text))

    monkeypatch.setattr(plt, "show", show)
    return texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_bundle_shows_the_instructors_times(encoding, tmp_path, monkeypatch, drawn, capsys):
    (mine := tmp_path / "mine.json").write_text(TIMES.text(), encoding=encoding)
    assert flashgrade("bundle", tmp_path / "out", "-n", 12, "--times", mine).exit_code == 0
    monkeypatch.setattr(paths, "DATA", tmp_path / "out" / "data")
    plots.step_times.show()
    said = " ".join(drawn)
    assert "GPU, the fastest version is “1. base 2”" in said and "1.6 ms, 1.25×" in drawn
    assert "Measured on 2027-01-05, with torch 2.11.0, triton 3.6.0" in said
    assert "No time for “5. descriptors”: did not run here" in capsys.readouterr().out


def test_with_no_recording_the_figures_are_quoted(monkeypatch, drawn, capsys):
    monkeypatch.setattr(step_times, "NAME", "absent.json")
    plots.step_times.show()
    assert any(text.startswith("Quoted") for text in drawn) and "4.59×" in drawn
    assert not any("Measured" in text for text in drawn)
    assert "no recorded times" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "its format is 2"),
        ({"gpu": " "}, "does not say what was measured"),
        ({"versions": {}}, "'triton' is missing"),
        ({"milliseconds": {}}, "no step was timed"),
        ({"milliseconds": {"a": "1,5"}}, "not a positive number"),
        ({"milliseconds": {"a": 0}}, "not a positive number"),
        ({"not_timed": []}, "not a table"),
        ({"workload": "x" * step_times.MOST_BYTES}, "larger than"),
    ],
)
def test_another_file_is_refused_and_nothing_is_written(change, cause, tmp_path):
    (mine := tmp_path / "mine.json").write_text(json.dumps(json.loads(TIMES.text()) | change))
    result = flashgrade("bundle", tmp_path / "out", "-n", 1, "--times", mine)
    assert result.exit_code == 2 and cause in " ".join(result.output.split())
    assert not (tmp_path / "out").exists()


def test_a_missing_file_and_another_audience_are_refused(tmp_path):
    command = "bundle", tmp_path / "out", "-n", 1, "--times", tmp_path / "none.json"
    assert "Cannot read" in flashgrade(*command).output
    assert "--times needs --for students" in flashgrade(*command, "--for", "web").output

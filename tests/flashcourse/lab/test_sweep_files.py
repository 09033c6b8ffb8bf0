"""No sweep is lost, and several can be drawn together. The figures are synthetic."""

import json
import os

import matplotlib.pyplot as plt
import pytest

from flashcourse.lab import results
from flashcourse.lab.devices import Device
from flashcourse.lab.results import Measurement, Results, Status
from flashcourse.lab.workloads import Workload
from flashcourse.plots import sweeps


def sweep(device, model, day, lead, lengths=(1024, 2048), rate=1e14):
    cells = [
        Measurement(
            name,
            Workload(4, 16, T, 64, "float16"),
            device,
            Status.OK,
            "",
            T * slower,
            T,
            rate / slower,
        )
        for T in lengths
        for name, slower in {"math": lead, "efficient": 2, "flash": 1, "sage": 0.5}.items()
    ]
    created = f"2027-02-{day:02}T10:00:00+00:00"
    return Results(created, {"torch": "2.13.0"}, (Device(device, model),), None, tuple(cells))


LAB = sweep("cuda:0", "NVIDIA GeForce RTX 4080", 1, 20)
LAPTOP = sweep("cpu", "one core of Apple M2", 2, 3, (128, 1024), 5e10)


def test_the_laptops_sweep_goes_beside_the_labs(tmp_path):
    results.save(LAB, tmp_path / "sweep.json")
    names = [results.keep(LAPTOP, tmp_path).name for _ in range(2)]
    assert names == ["sweep-apple-m2-202702021000.json", "sweep-apple-m2-202702021000-2.json"]
    assert results.load(tmp_path / "sweep.json") == LAB
    assert results.gather(tmp_path) == [LAB, LAPTOP]
    newer = sweep("cuda:1", LAB.devices[0].model, 3, 21)
    results.keep(newer, tmp_path)
    assert results.gather(tmp_path) == [newer, LAPTOP]


def test_saving_over_a_file_keeps_it_unless_it_is_the_same_sweep(tmp_path, capsys):
    """As notebook 07 did in the first release, and as `bench --json` does."""
    path = tmp_path / "sweep.json"
    path.write_text('{"format": 2}')
    for each in (LAB, LAPTOP, LAPTOP):
        results.save(each, path)
    assert (
        "RTX 4080, torch 2.13.0 has moved from sweep.json to sweep-rtx-4080-"
        in capsys.readouterr().err
    )
    assert len(list(tmp_path.iterdir())) == 3 and results.load(path) == LAPTOP
    assert (tmp_path / "sweep-earlier.json").read_text() == '{"format": 2}'
    assert results.gather(tmp_path) == [LAB, LAPTOP]
    assert (
        "sweep-earlier.json does not hold benchmark results (its format is 2"
        in capsys.readouterr().out
    )


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    results.save(LAB, tmp_path / "sweep.json")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        results.save(LAPTOP, tmp_path / "sweep.json")
    assert [results.load(path) for path in tmp_path.iterdir()] == [LAB]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_the_first_release_opens_whole(tmp_path, encoding):
    workload = {
        "B": 4,
        "H": 16,
        "T": 1024,
        "d": 64,
        "dtype": "bfloat16",
        "causal": True,
        "backward": False,
    }
    cell = {
        "backend": "flash",
        "workload": workload,
        "device": "cuda:0",
        "status": "ok",
        "detail": "",
    }
    device = {
        "name": "cuda:0",
        "model": "A100",
        "memory_bytes": 8,
        "sms": 108,
        "has_bf16": True,
        "load": 0.5,
    }
    record = {
        "format": 1,
        "created": LAB.created,
        "versions": LAB.versions,
        "devices": [device],
        "roof": {"name": "A100", "flops_per_s": 3e14, "bytes_per_s": 2e12, "measured": False},
        "cells": [cell | {"seconds": 0.5, "peak_bytes": 7, "flops_per_s": 9.0}],
    }
    (tmp_path / "sweep.json").write_text(json.dumps(record), encoding=encoding)
    (found,) = results.gather(tmp_path)
    assert found.hardware == "A100, shared with other work, torch 2.13.0"
    assert (
        found.cell("flash", Workload(**workload)).seconds == 0.5 and found.roof.bytes_per_s == 2e12
    )


def test_a_number_may_gain_a_point_but_not_become_a_word(tmp_path):
    path = results.keep(LAB, tmp_path)
    path.write_text(path.read_text().replace('"B": 4', '"B": 4.0'))
    assert str(results.load(path).cells[0].workload) == str(LAB.cells[0].workload)
    path.write_text(path.read_text().replace('"load": 0.0', '"load": "N/A"'))
    with pytest.raises(ValueError, match="load cannot be 'N/A'"):
        results.load(path)


def test_with_no_sweep_the_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=str(tmp_path)):
        results.gather(tmp_path)


def test_each_machine_is_drawn_by_its_fastest_exact_back_end(monkeypatch):
    drawn = []
    plt.switch_backend("Agg")
    monkeypatch.setattr(plt, "show", lambda: drawn.append(plt.gcf()))
    sweeps.machines([LAB, LAPTOP])
    rate, gain = drawn[0].axes
    assert [list(line.get_ydata()) for line in rate.lines] == [[100, 100], [0.05, 0.05]]
    assert [list(line.get_ydata()) for line in gain.lines] == [[20, 20], [3, 3]]
    assert "3.0 to 20.0 times" in drawn[0].get_suptitle()

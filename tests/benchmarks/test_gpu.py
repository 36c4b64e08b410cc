"""benchmarks/gpu.py, without a card."""

import pytest
import torch

from benchmarks import gpu as gpu_benchmark
from tests.pretend_cuda import pretend_cuda


def test_the_gpu_benchmark_projects_the_readmes_command_from_its_times(monkeypatch):
    """On 10 items: teaching takes 0.04, 0.02 or 0.01 s; warm-up 0.03; a prediction 0.005."""

    def race(device, *jobs, repeats):
        return [0.03, 0.005] if len(jobs) == 2 else [0.03, 0.02, 0.01]

    monkeypatch.setattr(gpu_benchmark.speed, "student_epoch", lambda *_: [0.04, 0.02, 0.01, 0.008])
    monkeypatch.setattr(gpu_benchmark.speed, "race", race)
    monkeypatch.setattr(gpu_benchmark, "epoch_of", lambda *_: (None, 2))
    *steps, command = gpu_benchmark.timings("cnn", 10, torch.device("cpu"))
    assert [row[1:] for row in steps] == [["15.0 ms", "10.0 ms", "5.0 ms"]] * 4  # of two steps
    # 5,000 x (30 x 0.03 + 270 x 3 x teaching) + 1,000 x 300 x 0.005 seconds
    assert command[1:] == ["2800 min", "1450 min", "775 min"]


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_pretend_card(capsys):
    with pretend_cuda(bf16=True) as gpu:
        gpu_benchmark.main(["--items=256", "--backbone=cnn", "--skip-tests"])
    rows = capsys.readouterr().out.splitlines()[4:]
    assert [row.count(" ms |") for row in rows] == [3] * 4 + [0]
    assert rows[-1].count(" min |") == 3 and gpu.replays

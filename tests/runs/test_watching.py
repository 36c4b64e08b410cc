"""What there is to watch while a run trains: its lines, metrics.jsonl, curves.png and events."""

import contextlib
import importlib.util
import io
import re
import signal
import sys
from pathlib import Path

import pytest

from retina.runs import figures, folder
from retina.training.log import epoch_figures
from retina.training.progress import Progress
from tests.conftest import blobs, checkpoint, metrics, refusal, run, stop_after, trained

COMMAND = "--dataset blobs.npz --base dividemix --epochs 5 --warmup 2"


class Stream(io.StringIO):
    def __init__(self, is_terminal=False):
        super().__init__()
        self.is_terminal = is_terminal
        self.flushed = ""

    def isatty(self):
        return self.is_terminal

    def flush(self):
        self.flushed = self.getvalue()


def watch(monkeypatch, look):
    """Call `look` after each epoch. Returns the list of what it saw."""
    seen = []

    def end_epoch(self, figures, end_epoch=Progress.end_epoch):
        end_epoch(self, figures)
        seen.append(look())

    monkeypatch.setattr(Progress, "end_epoch", end_epoch)
    return seen


def killed_after(epochs, command, monkeypatch):
    """As SIGKILL leaves a run: with the first epoch's checkpoint, and a longer log."""
    with monkeypatch.context() as patch:
        first_only = [folder.Run.write]
        patch.setattr(folder.Run, "write", lambda run: first_only and first_only.pop()(run))
        with stop_after(epochs):
            trained(command)


def test_a_log_file_gets_one_flushed_line_for_each_epoch_and_no_bar(monkeypatch):
    blobs(n=60)
    log = Stream()
    monkeypatch.setattr(sys, "stdout", log)
    monkeypatch.setattr(sys, "stderr", log)
    seen = watch(monkeypatch, lambda: log.flushed.splitlines()[-1])
    trained(COMMAND)

    assert "\r" not in log.getvalue()
    assert re.findall(r"(?m)^epoch .*", log.getvalue()) == seen
    assert [line.split()[1] for line in seen] == ["1", "2", "3", "4", "5"]
    assert "kept" not in seen[1]
    last = metrics()[-1]
    loss, kept, precision = (
        sum(map(value, last["students"])) / 3
        for value in (lambda s: s["loss"]["clean"], lambda s: s["kept"], lambda s: s["precision"])
    )
    expected = f"loss {loss:.3f}  test {last['test_accuracy']:.1f}%  kept {kept:.1%}"
    assert re.fullmatch(rf"epoch 5 of 5  \d\d:\d\d  {expected}  precision {precision:.1%}", seen[4])


def test_a_terminal_gets_the_bar_and_no_lines(monkeypatch):
    blobs(n=60)
    terminal = Stream(is_terminal=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    trained(COMMAND)
    assert "100%|" in terminal.getvalue() and "epoch 5 of" not in terminal.getvalue()


def test_metrics_grow_in_one_file_and_are_cut_back_to_the_checkpoint(monkeypatch):
    blobs(n=60)
    killed_after(4, COMMAND, monkeypatch)
    assert len(metrics()) == 4 and len(checkpoint()["history"]) == 1
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"epoch": 5, "cut sh')

    seen = watch(monkeypatch, lambda: (len(metrics()), Path("run/metrics.jsonl").stat().st_ino))
    trained("--resume")
    lengths, inodes = zip(*seen, strict=True)
    assert lengths == (2, 3, 4, 5) and len(set(inodes)) == 1  # so `tail -f` follows it
    assert metrics() == checkpoint()["history"]


def test_metrics_start_again_if_no_checkpoint_was_written():
    blobs(n=60)
    with stop_after(2):
        trained(COMMAND)
    Path("run/checkpoint.pt").unlink()
    trained("--resume")
    assert [record["epoch"] for record in metrics()] == [1, 2, 3, 4, 5]


@pytest.mark.draws
@pytest.mark.parametrize(("seconds", "expected"), [(1000, [1, 4]), (0, [1, 2, 3, 4])])
def test_curves_are_drawn_with_each_checkpoint_and_at_a_stop(seconds, expected, monkeypatch):
    def curves(path, history, *rest, curves=figures.curves):
        drawn.append(len(history))
        curves(path, history, *rest)

    drawn = []
    blobs(n=60)
    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", seconds)
    monkeypatch.setattr(figures, "curves", curves)
    with stop_after(4):
        run(COMMAND)
    assert drawn == expected and Path("run/curves.png").stat().st_size


@pytest.mark.slow
def test_tensorboard_has_each_epoch_once_across_a_resume(monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    blobs(n=60)
    killed_after(4, f"{COMMAND} --tensorboard", monkeypatch)
    assert len(EventAccumulator("run/tensorboard").Reload().Scalars("loss")) == 4
    trained("--resume")

    events = EventAccumulator("run/tensorboard").Reload()
    by_epoch = {record["epoch"]: epoch_figures(record) for record in metrics()}
    names = ["seconds", "loss", "test_accuracy", "kept", "precision", "recall"]
    assert sorted(events.Tags()["scalars"]) == sorted(names)
    for name in names:
        expected = {epoch: one[name] for epoch, one in by_epoch.items() if name in one}
        assert [event.step for event in events.Scalars(name)] == list(expected)
        assert [event.value for event in events.Scalars(name)] == pytest.approx(
            [*expected.values()]
        )


def test_tensorboard_without_its_extra_is_refused_at_once(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert '".[tensorboard]"' in refusal(capsys, "--tensorboard --out run")
    assert not Path("run").exists()


@pytest.mark.draws
def test_a_signal_waits_for_the_picture_and_is_not_lost(monkeypatch):
    def curves(*_):
        with contextlib.suppress(KeyboardInterrupt):  # as a callback of matplotlib's may
            signal.raise_signal(signal.SIGTERM)

    blobs(n=60)
    monkeypatch.setattr(figures, "curves", curves)
    with pytest.raises(KeyboardInterrupt):
        trained(COMMAND)
    assert len(metrics()) == len(checkpoint()["history"]) == 1


def test_an_objective_may_name_its_terms_as_it_likes():
    record = {"seconds": 1, "test_accuracy": None, "students": [{"loss": {"ce": 2, "other": 1}}]}
    assert epoch_figures(record)["loss"] == 3

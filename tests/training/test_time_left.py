"""The progress bar's estimate of the time that remains."""

from retina.paper import train as paper
from retina.training import progress


def test_the_time_left_follows_the_pace_of_teaching(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    learners = [paper.Learner.__new__(paper.Learner) for _ in range(2)]

    def work(learner, seconds):
        for share in (0.5, 1.0):
            clock[0] += seconds / 2
            learner.on_step(share)

    with progress.Progress(learners, range(12), warmup=1, verbose=True) as bar:
        clock[0] += 500  # compiling
        work(learners[0], 5)
        assert bar.text() == "epoch 1/12, warm-up, at least 01:55 left"
        work(learners[1], 5)
        bar.end_epoch({"test_accuracy": 12.5, "seconds": 510, "loss": 2.0})
        assert bar.text() == "epoch 2/12, test 12.5%"
        work(learners[0], 30)
        assert bar.text() == "epoch 2/12, test 12.5%, about 10:30 left"

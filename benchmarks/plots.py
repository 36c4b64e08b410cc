"""A table's three plots: by column, by epoch and by noise rate. Each returns its caption."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import drawing, layouts, measures, origins
from benchmarks.jobs import Job, finished, grouped
from benchmarks.layouts import Table
from benchmarks.measures import Accuracy
from retina.paper.data import InputError, read_noise

_BARS = "Points are means over {seeds} seeds, and bars are one standard deviation."
_BANDS = "Lines are means over {seeds} seeds, and bands go from the lowest seed to the highest."
_COUNTED = " annotators"  # how a column's name ends if it is a count of them
_IN_PRINT = {
    "anne": "RETINA (ANNE)",
    "dividemix": "RETINA (DivideMix)",
    "promix": "RETINA (ProMix)",
    "majority": "Majority vote",
    "ensemble": "Ensemble",
    "fds": "FDS",
    "crowdlab": "CROWDLAB",
    "crowdlayer": "CrowdLayer",
    "tracereg": "TraceReg",
    "unionnet": "UnionNet",
    "conal": "CoNAL",
    "madl": "MaDL",
    "crowdar": "CrowdAR",
    "annotmix": "Annot-Mix",
    "geocrowd-f": "GeoCrowdNet (F)",
    "geocrowd-w": "GeoCrowdNet (W)",
}


def _tested(jobs: Sequence[Job]) -> list[Path]:
    return [job.folder for job in jobs if measures.is_tested(job.folder)]


def _check_results(path: Path, tables: Sequence[Table]) -> None:
    cells = [cell for table in tables for row in table.rows.values() for cell in row]
    if not any(cell.values for cell in cells):
        problem = f"the table has no figure, so {path} is not drawn"
        raise InputError(f"{problem}; it needs a finished run with a test set")


# ---- Titles


def _in_print(row: str) -> str:
    """For example, anne+ours lr=0.1 as RETINA (ANNE) +ours lr=0.1."""
    name, *varied = row.split(" ")
    method, *options = name.split("+")
    signed = [f"+{option}" for option in options]
    return " ".join([_IN_PRINT.get(method, method), *signed, *varied])


def _title(job: Job, noise: str | None, annotators: int | None) -> str:
    """For example: digits, idn50 noise, 3 synthetic annotators."""
    phrases = [Path(job.settings.dataset).stem]
    if noise:
        phrases.append(f"{noise} noise")
    if annotators:
        kind = "synthetic annotator" if noise else "annotator"
        phrases.append(f"{annotators} {kind}{'s' if annotators > 1 else ''}")
    return ", ".join(phrases)


def block_title(jobs: Sequence[Job]) -> str:
    """The data set, and its noise unless the rows differ in that."""
    noise, *others = grouped(jobs, lambda job: job.settings.noise)
    return _title(jobs[0], None if others else noise, None)


def _annotators(job: Job) -> int | None:
    """How many there are, if the flags tell."""
    if job.settings.noise:
        return len(read_noise(job.settings.noise, job.annotators))
    return job.annotators


# ---- By column


def by_column(path: Path, tables: Sequence[Table], jobs: Sequence[Job], is_joined: bool) -> str:
    """A panel for each table. Its columns are most often counts of annotators."""
    _check_results(path, tables)
    panels = []
    for table in tables:
        lines = {}
        for name, cells in table.rows.items():
            lines[_in_print(name)] = [values for values, _ in cells]
        names = [name.removesuffix(_COUNTED) for name in table.columns]
        are_counts = table.columns[0].endswith(_COUNTED)
        if len(names) == 1 and not are_counts:  # the other axis says what it is
            names = [""]
        ticks = {name: place for place, name in enumerate(names)}
        xlabel = "Annotators" if are_counts else ""
        has_lines = is_joined and len(names) > 1
        panels.append(drawing.Points(table.subject, lines, xlabel, ticks, has_lines))
    drawing.draw(path, panels, tables[0].title)
    return _caption(tables[0].title, _BARS, tables, jobs)


# ---- By epoch


def by_epoch(path: Path, tables: Sequence[Table], jobs: Sequence[Job]) -> str:
    """A panel for each data set, noise and count of annotators."""
    by_title = grouped(jobs, lambda job: _title(job, job.settings.noise, _annotators(job)))
    panels = []
    for heading, of_panel in by_title.items():
        runs = {name: _tested(of_line) for name, of_line in _by_line(of_panel).items()}
        lines = {name: measures.curves(folders) for name, folders in runs.items() if folders}
        if lines:
            panels.append(drawing.Curves(heading, lines))
    if not panels:
        raise InputError(f"no finished run has a test set, so {path} is not drawn")
    drawing.draw(path, panels, "Test accuracy (%)", has_one_scale=True)
    return _caption("Test accuracy by epoch", _BANDS, tables, jobs)


def _by_line(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    return grouped(jobs, lambda job: _in_print(job.line))


# ---- By noise rate


def _noise(job: Job) -> tuple[str, float]:
    """The kind and the rate, in per cent, that all of a run's synthetic annotators share."""
    noise = job.settings.noise
    if not noise:
        problem = f"--plot-noise needs synthetic annotators, and {job.settings.dataset} has none"
        raise InputError(f"{problem}; give --vary noise=idn30,idn50")
    (kind, rate), *others = set(read_noise(noise, job.annotators))
    if others:
        problem = f"--plot-noise needs annotators of one kind and rate, unlike --noise {noise}"
        raise InputError(f"{problem}; give --vary noise=idn30,idn50 instead")
    return kind, 100 * rate


def _rate(job: Job) -> float:
    _, rate = _noise(job)
    return rate


def noise_panels(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    """The runs of each data set, kind of noise and count of annotators. They need two rates."""
    panels = grouped(jobs, lambda job: _title(job, _noise(job)[0], _annotators(job)))
    for heading, of_panel in panels.items():
        if len(grouped(of_panel, _rate)) < 2:
            problem = f"--plot-noise needs two rates or more, and has one for {heading}"
            remedy = "give --vary noise=idn30,idn50, or the table cifar100, and no --noise"
            raise InputError(f"{problem}; {remedy}")
    return panels


def by_noise(path: Path, tables: Sequence[Table], jobs: Sequence[Job], accuracy: Accuracy) -> str:
    _check_results(path, tables)
    panels = []
    for heading, of_panel in noise_panels(jobs).items():
        rates = sorted(grouped(of_panel, _rate))
        lines = {}
        for name, of_line in _by_line(of_panel).items():
            by_rate = grouped(of_line, _rate)
            lines[name] = [accuracy.of(_tested(by_rate[rate])) for rate in rates]
        ticks = {f"{rate:.0f}": rate for rate in rates}
        panels.append(drawing.Points(heading, lines, "Noise rate (%)", ticks))
    drawing.draw(path, panels, accuracy.title)
    subject = f"{accuracy.title}, against each annotator's nominal noise rate"
    return _caption(subject, _BARS, tables, jobs)


# ---- Captions


def _caption(subject: str, spread: str, tables: Sequence[Table], jobs: Sequence[Job]) -> str:
    """What a plot shows, and where its runs come from."""
    seeds = tables[0].seeds
    sentences = [f"{subject.replace(' (%)', '')}."]  # in LaTeX, that sign would hide the rest
    sentences.append(spread.format(seeds=seeds) if seeds > 1 else "There is one seed.")
    if not jobs:  # Table 3 trains nothing
        return " ".join([*sentences, layouts.footnote(tables[0])])

    folders = finished(jobs)
    if len(folders) < len(jobs):
        sentences.append(f"INCOMPLETE: only {len(folders)} of {len(jobs)} runs have finished.")
    synthetic = {_title(job, None, None): None for job in jobs if job.settings.noise}
    if synthetic:
        sentences.append(f"The annotators of {' and '.join(synthetic)} are synthetic.")
    sentences.append(f"The runs had the flags {'; '.join(table.data for table in tables)}.")
    rules = {name: origins.rules(finished(of_line)) for name, of_line in _by_line(jobs).items()}
    return " ".join([*sentences, *layouts.rules_in_words(rules), origins.describe(folders)])

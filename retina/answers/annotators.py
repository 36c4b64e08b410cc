"""The annotators of all files together: their names and their numbers."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from retina.console import listing
from retina.paper.data import MAX_ANNOTATORS, InputError
from retina.tables.cells import BLANKS, each, fold
from retina.tables.names import PERHAPS_TRUTH, with_word, without

FOR_THE_TRUTH = "give true labels to --trusted or --test-labels"


def name_annotators_after_files(
    frames: list[pd.DataFrame], paths: Sequence[Path], notes: list[str]
) -> None:
    """Where a file is one person's and does not say whose, put its name in the annotator column."""
    names_per_file = [frame["annotator"].unique().tolist() for frame in frames]
    ids_clash = files_reuse_an_id(names_per_file)
    stem_counts = Counter(Path(path).stem for path in set(paths))
    for path, frame in zip(map(Path, paths), frames, strict=True):
        names_nobody = (frame["annotator"] == "").all()
        if ids_clash or names_nobody:
            frame["annotator"] = path.stem if stem_counts[path.stem] == 1 else str(path)

    if ids_clash:
        (first_id,) = names_per_file[0]
        if first_id:
            notes.append(
                f"several files give the one annotator {first_id!r}, "
                "so each file counts as one person"
            )


def files_reuse_an_id(names_per_file: list[list[str]]) -> bool:
    """Whether each file has one annotator, under an id that does not tell the people apart.

    People who each run their own Label Studio are all annotator 1, or another small number.
    """
    if any(len(names) != 1 for names in names_per_file):
        return False
    ids = [names[0] for names in names_per_file]
    distinct_ids = set(ids)
    if len(distinct_ids) == len(ids):
        return False
    return len(distinct_ids) == 1 or "".join(ids).isdigit()


def number_annotators(rows: pd.DataFrame, notes: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The rows with annotators numbered as they first appear, and each one's first spelling."""
    annotators, keys = pd.factorize(each(rows["annotator"], fold))
    if len(keys) > MAX_ANNOTATORS:
        problem = f"{len(keys):,} annotators are past the limit of {MAX_ANNOTATORS:,}"
        raise InputError(f"{problem}; name the right column in --columns")
    names = rows["annotator"].groupby(annotators).first().tolist()
    if respelled := without(rows["annotator"].unique(), names):
        notes.append(f"merged other spellings of annotators' names: {listing(respelled)}")
    return rows.assign(annotator=annotators), names


def note_doubtful_annotators(names: list[str], notes: list[str]) -> None:
    """Point out a name that is hardly a person's. It may still be one, so it is no error."""
    for name in with_word(PERHAPS_TRUTH, names):
        remedy = f"if it is the truth or no person, remove it, and {FOR_THE_TRUTH}"
        notes.append(f"{name!r} counts as an annotator; {remedy}")
    for name in names:
        if fold(name) in BLANKS:
            notes.append(f"all answers by {name!r} count as one person's")

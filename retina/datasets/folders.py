"""A user's folder of images, as items. No file is opened yet."""

import os
import re
from pathlib import Path

import torch

from retina.console import Say
from retina.items import Dataset, from_files
from retina.paper.data import IMAGE_NAME, NO_LABEL, InputError

NOT_UTF8 = re.compile("[\ud800-\udfff]")  # Python's stand-ins for bytes that it could not decode
RUN_PICTURES = {"curves.png", "confusions.png", "review.png"}


def load_folder(root: Path, say: Say) -> Dataset:
    """Every image under `root`. train/<class>/ gives true labels, and test/<class>/ a test set."""
    names = list_images(root, say)
    folders = class_folders(names)

    # Letter case does not separate classes.
    spelling = {folder.casefold(): folder for folder in folders if folder}
    number = {key: index for index, key in enumerate(sorted(spelling))}
    classes = [spelling[key] for key in number]
    truth = [number[folder.casefold()] if folder else NO_LABEL for folder in folders]

    items = from_files(root, names, truth)
    is_under_test = torch.tensor([name.lower().startswith("test/") for name in names])
    is_test = is_under_test & (items.y != NO_LABEL)
    return Dataset(items[~is_test], items[is_test], classes)


def class_folders(names: list[str]) -> list[str | None]:
    """Each path's class, if it has one.

    A lone folder, such as train/images/, is no class, unless the other part has it among several.
    """
    parts = [name.split("/")[0].lower() for name in names]
    folders = [class_folder(name) for name in names]
    found: dict[str, set[str]] = {"train": set(), "test": set()}
    for part, folder in zip(parts, folders, strict=True):
        if folder:
            found[part].add(folder.casefold())
    classes = {key for keys in found.values() if len(keys) > 1 for key in keys}
    return [folder if folder and folder.casefold() in classes else None for folder in folders]


def class_folder(name: str) -> str | None:
    """The <class> of a path that starts with train/<class>/ or test/<class>/."""
    parts = name.split("/")
    if len(parts) > 2 and parts[0].lower() in ("train", "test"):
        return parts[1]
    return None


def list_images(root: Path, say: Say) -> list[str]:
    """Relative paths of the images at any depth, without hidden files or a run's own pictures."""
    names = []
    tree = os.walk(root, followlinks=True, onerror=lambda error: say(str(error)))
    for folder, subfolders, files in tree:
        subfolders[:] = folders_to_enter(Path(folder), subfolders)  # os.walk reads this list back
        is_run_folder = "checkpoint.pt" in files
        for file in files:
            is_run_picture = is_run_folder and file in RUN_PICTURES
            if IMAGE_NAME.fullmatch(file) and not is_run_picture:
                names.append(Path(folder, file).relative_to(root).as_posix())

    for name in names:
        if NOT_UTF8.search(name):
            raise InputError(f"the file name {name!a} is not UTF-8; rename it")
    if not names:
        expected = "files such as .jpg or .png, at any depth"
        raise InputError(f"{root} holds no images; expected {expected}")
    return sorted(names)


def folders_to_enter(folder: Path, subfolders: list[str]) -> list[str]:
    """All but hidden folders, and links back up the tree, which would loop."""
    above = {path.resolve() for path in (folder, *folder.parents)}
    visible = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
    return [name for name in visible if (folder / name).resolve() not in above]

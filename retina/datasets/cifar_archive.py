"""CIFAR's archive in a folder that many jobs share, as those of a Slurm array do.

torchvision downloads and unpacks in place, where a late job cuts short what an early one reads.
"""

import shutil
import tempfile
from pathlib import Path

import torchvision
from torchvision.datasets.utils import check_integrity

from retina.paper import data
from retina.paper.data import InputError


def provide(name: str, data_dir: Path) -> None:
    """Unpack the archive if the data set of this name is about to read it."""
    if name in ("cifar100", "cifar10") and not (data_dir / name / "train").is_dir():
        unpack(name, data_dir)


def unpack(name: str, data_dir: Path) -> None:
    """Get the archive's folder aside, and put it in place with one rename. This needs no lock."""
    archive = getattr(torchvision.datasets, name.upper())
    unpacked = data_dir / archive.base_folder
    if unpacked.exists():
        return
    put_in = data_dir / archive.filename
    is_sound = check_integrity(put_in, archive.tgz_md5)
    data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=data_dir) as aside:
        if is_sound:
            shutil.copy(put_in, aside)
        try:
            data.load_cifar_archive(name, Path(aside))
            Path(aside, archive.base_folder).rename(unpacked)
        except (InputError, OSError) as error:
            if unpacked.exists():  # another job has done it meanwhile
                return
            problem = str(error).replace(aside, str(data_dir))
            if put_in.exists() and not is_sound:
                problem += ", and the file that is there fails that check"
            raise InputError(problem) from None

"""Where a command's files go. Each path is checked before any work is done."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pylann.cli.seeds import short_names
from pylann.errors import PylannError
from pylann.files import require_replaceable


class Destinations:
    """Refuses a path that cannot be written, or whose writing would lose a file.

    Args:
        inputs: the files that the command reads.
    """

    def __init__(self, inputs: Iterable[str | None]) -> None:
        self._taken = {_identity(path) for path in inputs if path}

    def reserve(self, path: str) -> None:
        """Refuse a path that cannot be a file, or that is another name for one in use."""
        if (identity := _identity(path)) in self._taken:
            raise PylannError(f"writing {path} would replace an input, or another result")
        real = os.path.realpath(path)
        if os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise PylannError(f"cannot write {path}: it is a folder, or its folder is missing")
        self._taken.add(identity)

    def add(self, path: str | None, result: bytes) -> None:
        """Reserve `path`, if there is one. A file there must begin as such a `result` does."""
        if path is not None:
            self.reserve(path)
            require_replaceable(path, result)


class ModelDestinations(Destinations):
    """For a command that writes a file for each of some models.

    Attributes:
        several: whether the user gave several models or a folder, so that outputs need a folder.
    """

    def __init__(self, models: Sequence[str], several: bool, data: Iterable[str | None]) -> None:
        super().__init__([*models, *data])
        self._models, self.several = models, several

    def add_for_each(self, target: str | None, suffix: str, result: bytes) -> dict[str, str]:
        """Each model's path: `target` itself, or a file in that folder."""
        if target is None:
            return {}
        paths = dict.fromkeys(self._models, target)
        if self.several or os.path.isdir(target):
            os.makedirs(target, exist_ok=True)
            names = [Path(model).stem for model in self._models]
            if len(set(names)) < len(names):  # Such as a/seed0.pt and b/seed0.pt.
                names = [name.replace("/", "-") for name in short_names(self._models)]
            files = (os.path.join(target, name + suffix) for name in names)
            paths = dict(zip(self._models, files, strict=True))
        for path in paths.values():
            self.add(path, result)
        return paths


def _identity(path: str) -> object:
    if os.path.isfile(path) and (found := os.stat(path)).st_ino:
        return found.st_dev, found.st_ino
    return os.path.realpath(path)

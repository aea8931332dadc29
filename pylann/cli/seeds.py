"""Which checkpoints are seeds of one network: those whose paths differ only in "seed N"."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from pylann.errors import PylannError

# As in seed1, seed_1, seed=1 and netSeed1, with the mark that sets it off from the rest of a name.
_WORD = r"(?:(?<![A-Za-z])(?i:seed)|Seed)[-_= ]?([0-9]+)"
_SEED = re.compile(rf"^{_WORD}[-_., ]?|[-_., ]?{_WORD}")


def names_a_seed(model: str) -> bool:
    """Whether its path has a seed in it."""
    return bool(re.search(_WORD, model))


def short_names(models: Sequence[str]) -> list[str]:
    """The paths without the folders and the suffix that all of them share."""
    paths = [PurePath(os.path.abspath(model)) for model in models]
    if len({path.suffix for path in paths}) == 1:
        paths = [path.with_suffix("") for path in paths]
    shared = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(shared).as_posix() for path in paths]


def seed_groups(models: Sequence[str]) -> dict[str, tuple[str, int | None]]:
    """Each model's group and seed. One that names no seed is a group by itself."""
    names = short_names(models)
    groups = [[rest for p in name.split("/") if (rest := _SEED.sub("", p))] for name in names]
    while all(len(parts) > 1 and parts[-1] == groups[0][-1] for parts in groups):
        groups = [parts[:-1] for parts in groups]  # Such as last.ckpt in each run's folder.
    folder = os.path.basename(os.path.commonpath([os.path.abspath(m) for m in models]))
    found: dict[str, tuple[str, int | None]] = {}
    for model, name, parts in zip(models, names, groups, strict=True):
        seeds = set(map(int, re.findall(_WORD, name)))
        if len(seeds) > 1:
            raise PylannError(f"{model} names more than one seed: rename it to have one")
        group, seed = "/".join(parts) or folder, min(seeds, default=None)
        for other, (its_group, its_seed) in found.items():
            if group == its_group and (seed == its_seed or None in (seed, its_seed)):
                raise PylannError(
                    f"{other} and {model} are both of {group}, but do not name two different "
                    "seeds: rename one, or leave it out"
                )
        found[model] = group, seed
    return found

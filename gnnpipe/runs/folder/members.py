"""Which models a run's predictions average, and their calibrations."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter

from gnnpipe.errors import UserError
from gnnpipe.hints import NonNegative, Rate, Seed
from gnnpipe.inference.calibration import Calibration
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.run_folder import RunFolder, readable

_LIST, _CALIBRATIONS = "ensemble.json", "calibration.safetensors"


@dataclass(frozen=True)
class Member:
    """One model of a run.

    Attributes:
        weight: How much it counts in its fold's average.
        fit: Its number in the run folder that holds it.
        trial: In a search, the name of that folder under `trials/`. It can lead nowhere else.
        trees_weight: The share of its fold's trees when it predicts as `fit=`.
    """

    fold: Seed
    weight: NonNegative = 1.0
    fit: Seed = 0
    trial: Annotated[str, StringConstraints(pattern=r"^[\w-]+$")] | None = None
    is_trees: bool = False
    trees_weight: Rate = 0.0

    def folder(self, run: RunFolder) -> RunFolder:
        return run if self.trial is None else run.trial(self.trial)


@dataclass
class Members:
    """A run's models in the order that `fit=` counts. Each fold's first is a GNN.

    Attributes:
        of_fits: The calibration of each model, as `fit=` predicts with it.
        of_folds: The calibration of each fold's average.
    """

    listed: list[Member] = field(default_factory=list)
    of_fits: list[Calibration] = field(default_factory=list)
    of_folds: dict[int, Calibration] = field(default_factory=dict)

    def add(self, member: Member, calibration: Calibration) -> None:
        self.listed.append(member)
        self.of_fits.append(calibration)

    def save(self, folder: RunFolder) -> None:
        named = {f"fit{index}": one for index, one in enumerate(self.of_fits)}
        named |= {f"fold{fold}": one for fold, one in self.of_folds.items()}
        arrays = {
            name: {key: array for key, array in vars(one).items() if array is not None}
            for name, one in named.items()
        }
        files.write_arrays(folder.path / _CALIBRATIONS, arrays)
        files.write(folder.path / _LIST, files.to_json([asdict(m) for m in self.listed], 2))

    @staticmethod
    def are_in(folder: RunFolder) -> bool:
        """Tell whether a run has stored its members. Unfinished runs and earlier releases have not."""
        return (folder.path / _LIST).exists()

    @classmethod
    def read(cls, folder: RunFolder, fit: int | None = None) -> "Members":
        """Return a run's members or, as if it were the only one, the `fit`-th.

        A run that has stored none predicts with one uncalibrated fit, by default its first.
        """
        if not cls.are_in(folder):
            return cls([Member(0, fit=fit or 0)], [], {0: Calibration()})
        with readable(folder.path):
            stored = json.loads((folder.path / _LIST).read_bytes())
            listed = TypeAdapter(list[Member]).validate_python(stored)
            arrays = files.read_arrays(folder.path / _CALIBRATIONS)
            of_fits = [Calibration(**arrays[f"fit{index}"]) for index in range(len(listed))]
            of_folds = {m.fold: Calibration(**arrays[f"fold{m.fold}"]) for m in listed}
        if fit is None:
            return cls(listed, of_fits, of_folds)
        if fit >= len(listed):
            raise UserError(
                f"{folder.path} has {len(listed)} finished fit(s), so there is no fit={fit}."
            )
        member = replace(listed[fit], weight=1 - listed[fit].trees_weight)
        first = next(replace(m, weight=0.0) for m in listed if m.fold == member.fold)
        alone = [first, member] if member.is_trees else [member]
        if member.trees_weight:
            trees = [m for m in listed if m.is_trees and m.fold == member.fold]
            alone += [replace(m, weight=member.trees_weight) for m in trees]
        return cls(alone, [], {member.fold: of_fits[fit]})

"""Resume a run that an earlier release began, under the settings that it had then."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from gnnpipe.config import Config, auto_keys, flattened, parse, with_choices
from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs import display
from gnnpipe.runs.folder import format1
from gnnpipe.runs.folder.changes import INCIDENTAL, changed_settings, is_file_path
from gnnpipe.runs.folder.format1_data import as_released
from gnnpipe.runs.folder.run_folder import FORMAT, RunFolder, readable
from gnnpipe.runs.folder.trust import check_trust
from gnnpipe.runs.result import Result
from gnnpipe.training.ranks import Ranks


@dataclass(frozen=True)
class OldRun:
    """A run in an earlier format that a command asks to resume.

    Attributes:
        stored: The config that the run was begun with.
        finished: Whether it has a result. If so, the result is returned without reading the data,
            which this release may fingerprint or split differently.
    """

    folder: RunFolder
    stored: Config
    finished: bool

    @classmethod
    def find(cls, config: Config, ranks: Ranks) -> "OldRun | None":
        """Return the old run that this config resumes, or None if it resumes none."""
        if config["resume"] is not True or config["run_dir"] is None:
            return None
        # Only the first rank's host needs to have the folder.
        ranks.connect()
        return ranks.lead(cls._read, RunFolder(Path(str(config["run_dir"]))))

    @classmethod
    def _read(cls, folder: RunFolder) -> "OldRun | None":
        if not folder.begun or folder.format == FORMAT:
            return None
        return cls(folder, folder.read_config(), folder.finished)

    def config_for(self, config: Config) -> Config:
        """Return the config to continue with, given the one that the command composes today.

        Raises:
            UserError: The command changes a setting, or the folder names code that is not trusted.
        """
        with readable(self.folder.path):
            before, now = _typed(self.stored), _typed(config)
            if before == now:
                # The same command means the same run, even if defaults have changed since.
                resumed = _with_local_settings(self.stored, config)
            else:
                resumed = _with_old_values(config, self.stored, typed={*before, *now})
                resumed = _with_fixed_defaults(resumed, self.stored)
        self.folder.refuse(changed_settings(self.stored, resumed))
        if config["trust"] is not True:
            check_trust(resumed, consented=config)
        return resumed

    def as_read_then(self, dataset: Dataset, pipeline: Pipeline) -> Dataset:
        """Return the dataset with its examples numbered as in this run, if the run can go on."""
        stored = pipeline.ranks.lead(self.folder.read_data)["fingerprint"]
        dataset = as_released(dataset, pipeline.task.level, stored) or dataset
        if pipeline.task.is_timed(pipeline.split(dataset)[0]):
            change = "its examples saw other parts of the past than they do now"
            self.folder.refuse([change], "Finish it with the release that began it")
        return replace(dataset, graph=dataset.graph.without_times)

    def load(self, pipeline: Pipeline) -> tuple[Result, nn.Module]:
        """Print and return a finished run's result, with the model of its first fit."""
        result = pipeline.ranks.lead(self.folder.read_result)
        saved = pipeline.ranks.lead(self.folder.read_fit, 0)
        model = pipeline.model(saved.schema).eval()
        model.load_state_dict(saved.weights)
        say(
            f"An earlier release finished {self.folder.path}. This is its stored result; the data "
            "was not read again."
        )
        display.show_result(result)
        return result, model


def with_begun_defaults(config: Config, ranks: Ranks) -> Config:
    """Return the config to resume with, for a run that may predate the `auto` settings."""
    if config["resume"] is not True or config["run_dir"] is None:
        return config
    folder = RunFolder(Path(str(config["run_dir"])))
    stored = ranks.lead(lambda: folder.read_config() if folder.begun else None)
    if stored is None or auto_keys(stored):
        return config
    with readable(folder.path):
        return _with_fixed_defaults(config, stored)


def _with_fixed_defaults(config: Config, stored: Config) -> Config:
    """Return `config` with the old run's default in the place of each `auto`."""
    typed = {*_typed(stored), *_typed(config)}
    old = {key: value for key, value in flattened(stored) if key not in typed}
    return with_choices(config, old) | {"trees": old.get("trees", config["trees"])}


def _typed(config: Config) -> dict[str, Any]:
    """Return the command's arguments that decide what is learned, with any path as "FILE"."""
    values = {argument.key_or_group: argument.value() for argument in parse(config["arguments"])}
    return {
        key: "FILE" if is_file_path(key, value) else value
        for key, value in values.items()
        if key not in INCIDENTAL
    }


def _with_local_settings(stored: Config, config: Config) -> Config:
    """Return the stored config with the paths and incidental settings of `config`."""
    resumed = deepcopy(stored) | {key: config[key] for key in INCIDENTAL}
    for key, value in flattened(stored):
        if is_file_path(key, value):
            section, _, name = key.partition(".")
            resumed[section][name] = config[section].get(name)
    return resumed


def _with_old_values(config: Config, stored: Config, typed: set[str]) -> Config:
    """Return `config` with the stored value for each newer key that neither command sets."""
    resumed, values = deepcopy(config), dict(flattened(stored))
    for name, section, key, old in format1.added_keys(resumed):
        if name not in typed and name not in INCIDENTAL:
            section[key] = values.get(name, old)
    return resumed

"""Run a sweep's jobs in this process, or through one of Hydra's launchers."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hydra import compose
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from gnnpipe.config import as_arguments, own_hydra
from gnnpipe.errors import UserError


def launch(run: Callable[[int], None], jobs: list[int], overrides: list[str], folder: Path) -> None:
    """Call `run` with each job's number, through the launcher that `overrides` choose, if any.

    `overrides` are the command's arguments that start with `hydra`.
    """
    if not overrides:
        for job in jobs:
            run(job)
        return
    place = as_arguments({"hydra.sweep.dir": folder.absolute() / ".launcher"})
    with own_hydra():
        try:
            settings = compose("launcher", [*place, *overrides], return_hydra_config=True)
        except HydraException as error:
            raise UserError(
                f"{str(error).splitlines()[0]}. Launchers are installed apart: "
                "pip install hydra-joblib-launcher hydra-submitit-launcher"
            ) from error
        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(settings))
        task = partial(_task, run, Path.cwd())
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=task, config=settings
        )
        launcher.launch([[f"job={job}"] for job in jobs], 0)


def _task(run: Callable[[int], None], working_folder: Path, settings: DictConfig) -> None:
    # A reused worker may still be in the folder of an earlier sweep.
    os.chdir(working_folder)
    run(settings.job)

"""Describe how a run's settings or data differ from those that its folder holds."""

from typing import Any

from gnnpipe.config import FILE_KEYS, Config, flattened

# These keys do not change what is learned, so a resumed run may set them anew.
INCIDENTAL = (
    "run_dir",
    "resume",
    "trust",
    "quiet",
    "device",
    "deterministic",
    "gpu_kernels",
    "cuda_graphs",
    "map_gb",
    "data_dir",
    "cache_dir",
    "cache_gb",
    "tensorboard",
    "checkpoint_seconds",
)


def is_file_path(key: str, value: Any) -> bool:
    """Tell whether a setting names a file. `dataset.nodes` is a number for synthetic data."""
    section, _, name = key.partition(".")
    return section in ("dataset", "split") and name in FILE_KEYS and isinstance(value, str)


def learning_settings(config: Config) -> dict[str, Any]:
    """Return the settings that decide what is learned, under their dotted keys.

    Paths are left out, because files may move and are compared by their content.
    """
    return {
        key: value
        for key, value in flattened(config)
        if key not in (*INCIDENTAL, "arguments") and not is_file_path(key, value)
    }


def changed_settings(stored: Config, config: Config) -> list[str]:
    """Return a phrase for each learning setting that differs between two configs."""
    before, now = learning_settings(stored), learning_settings(config)
    changes = [
        f"{key} was {before.get(key)} and is {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if list(stored["augment"]) != list(config["augment"]):
        changes.insert(0, f"augment was {list(stored['augment'])} and is {list(config['augment'])}")
    return changes


def changed_data(stored: dict[str, Any], data: dict[str, Any]) -> list[str]:
    """Return a phrase for each difference between two contents of data.json.

    A count or fingerprint that only one of them has is from another release, and is skipped.
    """
    changes = [
        f"the data had {stored['counts'][name]:,} {name} and has {count:,}"
        for name, count in data["counts"].items()
        if stored["counts"].get(name, count) != count
    ]
    changes += [
        f"the data's {name} differ"
        for name, digest in data["fingerprint"].items()
        if stored["fingerprint"].get(name, digest) != digest
    ]
    if stored["split"] != data["split"]:
        changes.append("the split differs")
    return changes

"""Location, download and digest of a pretrained model's files, without importing PyTorch."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from texbench._utils.errors import InputError, UnavailableError
from texbench.descriptors._architectures import (
    Architecture,
    Config,
    get_architecture,
    is_timm_config,
)

_LIBRARIES = "torch", "transformers"
_MODEL_CONFIG = "config.json"
_PREPROCESSOR_CONFIG = "preprocessor_config.json"
_PROCESSOR_CONFIG = "processor_config.json"
_CONFIG_FILES = _MODEL_CONFIG, _PREPROCESSOR_CONFIG, _PROCESSOR_CONFIG
# The unsharded file and the pattern for all files of each format, in order of preference.
_WEIGHT_FORMATS = {
    "model.safetensors": "model*.safetensors*",
    "pytorch_model.bin": "pytorch_model*.bin*",
}


@dataclass(frozen=True)
class Weights:
    """The files of a pretrained model.

    Attributes
    ----------
    name : str
        The value of the `model` parameter: a hub name or a directory.
    directory : Path
        The local directory.
    digest : str
        The SHA-256 digest of config.json, preprocessor_config.json and the weight files.
    revision : str or None
        The hub's commit hash, or None for a local directory.
    architecture : Architecture
        The pooling rule.
    config, preprocessor_config : dict
        The contents of config.json and preprocessor_config.json; empty for a missing file.
    processor_config : dict
        The image processor's settings, from whichever file `transformers` takes them.
    """

    name: str
    directory: Path
    digest: str
    revision: str | None
    architecture: Architecture
    config: Config = field(hash=False)
    preprocessor_config: Config = field(hash=False)
    processor_config: Config = field(hash=False)


def _check_libraries_installed() -> None:
    if not all(map(find_spec, _LIBRARIES)):
        raise UnavailableError(
            "pretrained networks require torch and transformers (the extra deep): in the texbench"
            ' directory, run pip install ".[deep]" or make deep'
        )


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed versions of the libraries that run the model."""
    return {f"version of {name}": version(name) for name in _LIBRARIES}


def find_weights(name: str) -> Weights:
    """Find a model in the directory `name`, the Hugging Face cache or the hub, in that order."""
    _check_libraries_installed()
    directory, revision = Path(name).expanduser(), None
    if not directory.is_dir():
        directory = _download_model(name)
        revision = directory.name
    if not (directory / _MODEL_CONFIG).is_file() or not (files := _list_weight_files(directory)):
        raise UnavailableError(
            f"model={name} must contain config.json and model.safetensors, or all of its shards"
        )
    _check_configs(name, directory)
    configs = [directory / _MODEL_CONFIG, directory / _PREPROCESSOR_CONFIG]
    files = [*filter(Path.is_file, configs), *files]
    file_states = tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    config, preprocessor_config = map(_read_config, configs)
    return Weights(
        name=name,
        directory=directory,
        digest=_compute_digest(file_states),
        revision=revision,
        architecture=get_architecture(name, config),
        config=config,
        preprocessor_config=preprocessor_config,
        processor_config=_read_processor_config(directory),
    )


def _read_config(path: Path, key: str | None = None) -> Config:
    """Return the JSON object in the file `path`, or its value for `key`; {} if it is missing."""
    try:
        config = dict(json.loads(path.read_bytes())) if path.is_file() else {}
        return dict(config.get(key) or {}) if key else config
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a valid model configuration: {error}") from None


def _read_processor_config(directory: Path) -> Config:
    if is_timm_config(_read_config(directory / _MODEL_CONFIG)):
        return _read_config(directory / _MODEL_CONFIG, "pretrained_cfg")
    nested_config = _read_config(directory / _PROCESSOR_CONFIG, "image_processor")
    return nested_config or _read_config(directory / _PREPROCESSOR_CONFIG)


def _check_configs(name: str, directory: Path) -> None:
    """Raise `InputError` unless the model `name` in `directory` has usable config files.

    They must specify a supported architecture and image processor settings.
    """
    get_architecture(name, _read_config(directory / _MODEL_CONFIG))
    if not _read_processor_config(directory):
        raise InputError(
            f"model={name} has no image processor settings in preprocessor_config.json,"
            " processor_config.json or a timm pretrained_cfg; add them with the processor's"
            " save_pretrained"
        )


def _list_weight_files(directory: Path) -> list[Path]:
    """Return the weight files in `directory`, or [] if the checkpoint or a shard is missing."""
    for unsharded_name, pattern in _WEIGHT_FORMATS.items():
        if (directory / unsharded_name).is_file():
            return sorted(directory.glob(pattern))
        if weight_map := _read_config(directory / f"{unsharded_name}.index.json", "weight_map"):
            shards = {directory / str(shard_name) for shard_name in weight_map.values()}
            is_complete = all(map(Path.is_file, shards))
            return sorted({*directory.glob(pattern), *shards}) if is_complete else []
    return []


@cache
def _download_model(name: str) -> Path:
    """Download any missing files of the hub model `name`, and return its cache directory."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        revision = None
        if isinstance(config_path := try_to_load_from_cache(name, _MODEL_CONFIG), str):
            directory = Path(config_path).parent
            if _list_weight_files(directory) and _read_processor_config(directory):
                return directory
            revision = directory.name
        directory = Path(snapshot_download(name, revision=revision, allow_patterns=_CONFIG_FILES))
        _check_configs(name, directory)  # before the large download
        for pattern in _WEIGHT_FORMATS.values():
            snapshot_download(name, revision=directory.name, allow_patterns=pattern)
            if _list_weight_files(directory):
                break
    except InputError:
        raise
    except Exception as error:  # the hub client has no common exception type
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise UnavailableError(
            f"model={name} is not a directory and cannot be downloaded ({reason}); check the name"
            " and the connection, or set descriptor.model to a local copy"
        ) from None
    return directory


@cache
def _compute_digest(file_states: tuple[tuple[Path, int, int], ...]) -> str:
    hasher = hashlib.sha256()
    for path, _, _ in file_states:
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()

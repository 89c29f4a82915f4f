"""Compose one of RLinf's configs with its defaults, as its own entry point would."""

import operator
import os
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from grpo_probe.errors import InputError
from grpo_probe.tabular.limits import read_at_most
from grpo_probe.text import decode_text, shorten

_MAX_BYTES = 1 << 20
_MAX_VALUES = 20_000  # RLinf's own files have a few hundred
_HOME = "EMBODIED_PATH"  # RLinf's launcher sets it to the folder that holds config/


def _product(a: Any, b: Any) -> Any:
    if isinstance(a, str) or isinstance(b, str):  # Python would repeat the text
        raise ValueError(f"multiply takes numbers, and got {a!r} and {b!r}; remove the quotes")
    return a * b


_RESOLVERS: dict[str, Any] = {
    "multiply": _product,
    "int_div": operator.floordiv,
    "subtract": operator.sub,
    "not": operator.not_,
}
CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, RecursionError, ValueError)


def composed(path: Path, overrides: list[str] | None = None) -> DictConfig:
    for name in (name for name in _RESOLVERS if not OmegaConf.has_resolver(name)):
        OmegaConf.register_new_resolver(name, _RESOLVERS[name])
    home = {_HOME: os.environ.get(_HOME, str(path.resolve().parent.parent))}
    try:
        with (
            mock.patch.dict(os.environ, home),
            mock.patch.object(OmegaConf, "load", lambda file: _loaded(Path(file.name))),
            warnings.catch_warnings(action="ignore"),
        ):
            folders = f"hydra.searchpath=[{','.join(map(repr, _folders_to_search(path)))}]"
            with initialize_config_dir(str(path.resolve().parent), version_base="1.1"):
                return compose(path.resolve().name, [folders, *(overrides or ())])
    except CONFIG_ERRORS as error:
        raise refusal(path, error) from None
    except OSError as error:
        problem = error.strerror or error
        raise InputError(f"trainer-config: {path}: {problem}; name an RLinf config.") from None


def refusal(path: Path, error: Exception) -> InputError:
    fix = "Correct it there."
    if isinstance(error, MissingConfigException):
        fix = f"If it lies outside RLinf's clone, set {_HOME} to that clone's examples/embodiment."
    elif "Environment variable" in str(error):
        fix = "Set that variable, as you would for RLinf."
    problem = shorten(" ".join(str(error).partition("\n\n")[0].split()), 300).rstrip(".")
    return InputError(f"trainer-config: {path}: {problem}. {fix}")


def _loaded(path: Path) -> DictConfig | ListConfig:
    """One file of a config. With aliases, a few lines can stand for billions of values."""
    text = decode_text(read_at_most(path, _MAX_BYTES, "a trainer's config"))
    nodes = [yaml.compose(text, yaml.SafeLoader)]
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            nodes += (value for _, value in node.value)
        if len(nodes) > _MAX_VALUES:
            raise InputError(
                f"trainer-config: {path} holds over {_MAX_VALUES:,} values once its aliases are "
                "written out; name the config that you would give to RLinf."
            )
    return OmegaConf.create(text)


def _folders_to_search(path: Path) -> list[str]:
    """Hydra would import any package on the search path, so only its folders are kept."""
    raw = _loaded(path) if path.suffix == ".yaml" else None
    if not isinstance(raw, DictConfig):
        raise InputError(f"trainer-config: {path} is no RLinf config; name a .yaml file of keys.")
    listed = OmegaConf.select(raw, "hydra.searchpath") or ()
    return [each for each in map(str, listed) if not each.startswith("pkg://")]

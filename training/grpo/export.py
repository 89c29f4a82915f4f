"""Write trained weights in the form that their owner's own code loads."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

from torch import Tensor, nn

from grpo_probe.policies.parameters import parts_of, save_weights
from grpo_probe.policies.trained import WEIGHTS_FORMAT
from grpo_probe.training.grpo.results import Export

_SEARCH_DEPTH = 4


def export(policy: object, trained: Mapping[str, Tensor], root: Path, folder: str) -> list[Export]:
    """Write the policy's present weights into `root / folder`. `trained` are its own parameters."""
    (root / folder).mkdir(parents=True)
    if hasattr(policy, "save_own_checkpoint"):
        program, line, caveat = policy.save_own_checkpoint(root / folder)
        return [Export(path=folder, line=line, is_python=False, program=program, caveat=caveat)]

    exports: list[Export] = []

    def save(name: str, tensors: Mapping[str, Tensor], line: str) -> None:
        path = f"{folder}/{re.sub(r'[^A-Za-z0-9_]+', '.', name).strip('.')}.safetensors"
        save_weights(tensors, {"format": "pt", "version": f"{WEIGHTS_FORMAT}"}, root / path)
        exports.append(Export(path=path, line=line, is_python=True))

    left = {id(each): name for name, each in trained.items()}
    for name, held in _torch_parts(policy, "policy", _SEARCH_DEPTH):
        inside = {
            id(each) for each in (held.parameters() if isinstance(held, nn.Module) else [held])
        }
        if not inside & left.keys():
            continue
        left = {key: each for key, each in left.items() if key not in inside}
        if isinstance(held, nn.Module):
            state = held.state_dict()
            tensors = {key: each for key, each in state.items() if isinstance(each, Tensor)}
            lenient = ", strict=False" if len(tensors) < len(state) else ""
            save(name, tensors, f"{name}.load_state_dict(load_file({{path}}){lenient})")
        else:
            save(name, {"data": held}, f"{name}.data.copy_(load_file({{path}})['data'])")
    if left:  # only its `trainable_parameters` knows where these are
        line = "for name, value in load_file({path}).items(): "
        line += "policy.trainable_parameters()[name].data.copy_(value)"
        save("parameters", {name: trained[name] for name in left.values()}, line)
    return exports


def _torch_parts(held: object, name: str, depth: int) -> Iterator[tuple[str, nn.Module | Tensor]]:
    """The outermost modules and parameters, each with the expression that reaches it."""
    if isinstance(held, nn.Module | nn.Parameter):
        yield name, held
    elif depth and not isinstance(held, ModuleType | type):
        if isinstance(held, dict | list | tuple):
            items = held.items() if isinstance(held, dict) else enumerate(held)
            parts = {f"{name}[{key!r}]": each for key, each in items if type(key) in (int, str)}
        else:
            parts = {f"{name}.{key}": each for key, each in parts_of(held).items()}
        # Its own modules come first, so that they win over a longer way to the same weights.
        for inner in sorted(parts, key=lambda each: not isinstance(parts[each], nn.Module)):
            yield from _torch_parts(parts[inner], inner, depth - 1)

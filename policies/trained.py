"""The folder that `grpo-probe train` writes, as a policy: new weights on the head that it names.

Such a folder is data, and may have come from anyone. So `train` signs the plan that it stores, with
a key in the user's home, and the code that a folder names runs unasked only under that signature.
"""

import hmac
import json
import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from grpo_probe.errors import InputError, describe
from grpo_probe.factories import is_factory, source_file
from grpo_probe.live import is_live
from grpo_probe.moved_files import relocated
from grpo_probe.policies.server import is_server
from grpo_probe.text import shorten

TRAINING_FORMAT = 3  # of training.json and the state
WEIGHTS_FORMAT = 1
TRAINING_FILE = "training.json"
HEAD_FILE = "head.safetensors"
_KEY_BYTES = 32


class Base(NamedTuple):
    reference: str
    digest: str


def read_training_file(folder: Path) -> dict[str, Any]:
    """A folder's training.json as it is stored. Every format has the fields checked here."""
    path = folder / TRAINING_FILE
    try:
        stored = dict(json.loads(path.read_bytes()))
        if stored["format"] not in range(1, TRAINING_FORMAT + 1):
            raise InputError(f"{path}: format {stored['format']} is not known; upgrade grpo-probe.")
        (base,), (digest,) = stored["plan"]["policy"], stored["provenance"]["weights"]
        if not (isinstance(base, str) and isinstance(digest, str)):
            raise TypeError("its policy and weights must be text")
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({describe(error)}); restore it.") from None
    return stored


def base_of(reference: str) -> Base | None:
    """The policy that was trained, if the reference is a training folder."""
    path = Path(reference, TRAINING_FILE)
    if not path.is_file():
        return None
    stored = read_training_file(Path(reference))
    return Base(relocated(stored["plan"]["policy"][0], path), stored["provenance"]["weights"][0])


def lineage(reference: str) -> list[str]:
    """A policy, then the one that it was trained from, and so on to the original."""
    policies = [reference]
    while True:
        base = base_of(policies[-1])
        if base is None:
            return policies
        if base.reference in policies:
            raise InputError(
                f"policy: {base.reference} says that it was trained from itself; restore its "
                f"{TRAINING_FILE}."
            )
        policies.append(base.reference)


def first_base(reference: str) -> str:
    """The original policy, however many trainings were stacked on it."""
    return lineage(reference)[-1]


def refuse_untrusted_base(reference: str) -> None:
    """Refuse a policy that is a training folder, if loading it would run code of its choosing."""
    *trainings, original = lineage(reference)
    if trainings:
        refuse_untrusted_code(Path(trainings[-1]), {"policy": [original]})


def refuse_untrusted_code(folder: Path, taken: Mapping[str, Any]) -> None:
    """Refuse any code in the part of a plan that was taken from a folder, unless it is signed."""
    named = _code_named_by(taken)
    if not named or is_signed(folder):
        return
    raise InputError(
        f"{folder / TRAINING_FILE} would run {shorten(named[0], 300)}, and is not signed as a "
        "training that you made here. If it is yours, repeat the command that made it. If not, "
        "review that code, then give --trust-remote-code."
    )


def is_signed(folder: Path) -> bool:
    """Whether a training folder bears this user's signature."""
    stored, secret = read_training_file(folder), _read_secret()
    if secret is None:
        return False
    return stored.get("signature") == _signature(stored["plan"], folder, secret)


def sign(plan: Mapping[str, Any], folder: Path) -> str | None:
    """The signature of a plan as it is stored in `folder`. It raises if no key can be written."""
    # Consent to somebody else's code holds for one command, and does not make that code one's own.
    if plan["trust_remote_code"] or not _code_named_by(plan):
        return None
    return _signature(plan, folder, _read_secret() or _create_secret())


def _code_named_by(plan: Mapping[str, Any]) -> list[str]:
    """The references that import something or reach a server. An env's prefix counts too."""
    policies = [each for each in plan.get("policy", ()) if is_server(each) or is_factory(each)]
    others = [str(plan.get(key)) for key in ("env", "reward", "success", "goal")]
    return [each for each in policies if not is_live(each)] + [e for e in others if ":" in e]


def _signature(plan: Mapping[str, Any], folder: Path, secret: bytes) -> str:
    """It covers where the code is found too, since a module is looked for in the working folder."""
    places = [
        relocated(each, folder / TRAINING_FILE) if source_file(each) else str(Path.cwd())
        for each in _code_named_by(plan)
    ]
    return hmac.digest(secret, json.dumps([plan, places], sort_keys=True).encode(), "sha256").hex()


def _secret_file() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
    return Path(state, "grpo-probe", "signing-key")


def _read_secret() -> bytes | None:
    return _secret_file().read_bytes() if _secret_file().is_file() else None


def _create_secret() -> bytes:
    path, secret = _secret_file(), secrets.token_bytes(_KEY_BYTES)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:  # its owner's alone
        file.write(secret)
    Path(file.name).replace(path)
    return secret

import json
import shutil

import pytest

import grpo_probe
from tests.released.helpers import HERE, MACHINE, RUN, load


@pytest.fixture(scope="package")
def this_machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    grpo_probe.run(**RUN, out=folder)
    return {key: load(folder / "plan.json")["provenance"][key] for key in MACHINE}


@pytest.fixture
def restored(tmp_path, this_machine):
    """Copy a fixture as if it had been written here, since other hardware is rightly refused."""

    def copy(name, destination):
        folder = shutil.copytree(HERE / name, tmp_path / destination)
        path = folder / ("training.json" if "training" in name else "plan.json")
        stored = load(path)
        path.write_text(json.dumps(stored | {"provenance": stored["provenance"] | this_machine}))
        return folder

    return copy

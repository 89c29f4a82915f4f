import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.helpers import ROOT, stored_rows

pytestmark = pytest.mark.xdist_group("packaging")  # so that the wheel is built only once
FOLDERS = {"charts", "decoders", "oracles", "policies", "probe", "sim", "training"}


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree, with no build products in it."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "test"]:
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_tracked_source_file(checkout, wheel):
    tracked = call("git", "ls-files", "grpo_probe", *FOLDERS, cwd=checkout).splitlines()
    expected = {
        f"grpo_probe/{name.removeprefix('grpo_probe/')}"
        for name in tracked
        if not (checkout / name).is_symlink()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "-info/" not in name} == expected


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_an_install_runs_beside_a_users_own_sim_py(source, checkout, wheel, tmp_path, bundled_run):
    site, work = tmp_path / "site", tmp_path / "work"
    requirement = wheel if source == "wheel" else f"git+{checkout.as_uri()}"
    options = ["--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable]
    call(sys.executable, "-m", "uv", "pip", "install", *options, "--target", site, requirement)
    work.mkdir()
    (work / "sim.py").write_text("raise SystemExit('the wrong sim')")
    # The installed copy comes first on the path, and the libraries come from this environment.
    environment = os.environ | {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    where = "import grpo_probe.sim.pick_place.scene as scene; print(scene.__file__)"
    assert call(sys.executable, "-c", where, cwd=work, env=environment).startswith(str(site))
    plan = ["--seeds", "0", "--draws", "2", "--episode-seconds", "9", "--cells", "ar-t1.0"]
    plan += ["--workers", "1"]
    out = call(site / "bin/grpo-probe", "run", *plan, "--out", "run", cwd=work, env=environment)
    assert out.startswith("Advice: ")
    assert stored_rows(work / "run").items() <= stored_rows(bundled_run).items()

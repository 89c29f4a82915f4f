import shutil

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from grpo_probe.sim.rendering import working_backend
from tests.helpers import needs, stored_rows


@needs(working_backend, "OpenGL")
@pytest.mark.slow
def test_replay_checks_the_digests_and_films_the_draws(cli, bundled_run, tmp_path):
    status, out, _ = cli("replay", bundled_run, "--cell", "ar-t1.0", "--seed", 1, "--out", "v.mp4")
    assert status == 0 and "All 3 episodes match" in out
    with av.open(tmp_path / "v.mp4") as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]
    assert frames[0].shape == (264, 3 * 320) and len(frames) > 60
    starts, ends = (np.split(frame[24:], 3, axis=1) for frame in (frames[0], frames[-1]))
    assert np.abs(starts[0] - starts[1]).mean() < 1 < np.abs(starts[0] - ends[0]).mean()


def test_a_row_that_does_not_replay_is_named(cli, bundled_run, tmp_path):
    rows = shutil.copytree(bundled_run, tmp_path / "run") / "rows.jsonl"
    digest = stored_rows(bundled_run)["student-euler1", 1, 2]["digest"]
    rows.write_text(rows.read_text().replace(digest, "0" * 24))
    status, _, err = cli("replay", "run", "--cell", "student-euler1", "--seed", 1)
    assert status == 1 and "draw 2 do not match" in err and not list(tmp_path.rglob("*.mp4"))


@needs(working_backend, "OpenGL")
@pytest.mark.slow
def test_a_training_is_filmed_before_and_after(cli, tmp_path):
    brief = "--steps", 2, "--groups", 2, "--held-out-seeds", 10, "--eval-every", 0
    plan = "--cell", "flow-sde0.5", "--method", "fpo", "--episode-seconds", 3, "--skip-oracles"
    assert cli("train", *brief, *plan, "--out", "t").status == 0
    assert cli("replay", "t", "--seed", 1).status == 2
    assert cli("replay", "t", "--out", "t.gif").status == 0
    with Image.open(tmp_path / "t.gif") as film:
        frames = [np.asarray(each.convert("L"), int) for each in ImageSequence.Iterator(film)]
    (above, below), (above_later, below_later) = (np.split(frames[n], 2) for n in (0, -1))
    assert above.shape == (264, 3 * 320) and np.array_equal(above[24:], below[24:])
    assert not np.array_equal(above_later[24:], below_later[24:])

import pytest

from grpo_probe.errors import InputError
from grpo_probe.probe.plan.frozen import plan_hash
from grpo_probe.probe.plan.plan_file import load_settings, plan_template
from grpo_probe.probe.plan.seeds import format_seeds, parse_seeds
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.cell_planning import Traits, plan_cells

BUNDLED = {"ar": Traits("token"), "flow": Traits("flow"), "student": Traits("student")}


def names(kinds=BUNDLED, **settings):
    return [cell.name for cell in plan_cells(Plan(**settings), kinds)]


def test_the_registered_plan():
    cells = plan_cells(Plan(), BUNDLED)
    assert [(cell.name, cell.draws, cell.anchor, cell.hedge_for) for cell in cells] == [
        ("ar-greedy", 1, None, None),
        ("flow-euler10", 1, None, None),
        ("ar-t1.0", 8, "ar-greedy", None),
        ("ar-t1.6", 8, "ar-greedy", None),
        ("flow-heun30", 9, "flow-heun30", None),
        ("student-euler1", 9, "student-euler1", None),
        ("flow-sde0.5", 8, "flow-euler10", None),
        ("flow-sde0.3", 8, "flow-euler10", "flow-sde0.5"),
    ]
    assert len(Plan().seeds) * sum(cell.draws for cell in cells if not cell.hedge_for) == 660


def test_the_template_is_the_registered_plan(tmp_path):
    (tmp_path / "plan.toml").write_text(plan_template())
    plan, _ = load_settings(tmp_path / "plan.toml", {})
    assert plan == Plan() and plan_hash(plan) == plan_hash(Plan()) != plan_hash(Plan(draws=4))
    assert (plan.episode_seconds, plan.effect, plan.reward) == (30, 1, "progress_final_cm")


def test_a_foreign_env_assumes_nothing():
    plan = Plan(env="Pusher-v5")
    assert (plan.episode_seconds, plan.effect, plan.reward) == (None, None, "return")


def test_named_cells_bring_their_anchors():
    assert names(cells=["flow-sde0.5", "ar-t1.6"]) == [
        "ar-greedy",
        "flow-euler10",
        "ar-t1.6",
        "flow-sde0.5",
    ]
    assert plan_cells(Plan(cells="flow-sde0.3"), BUNDLED)[-1].hedge_for is None


def test_a_sweep_takes_one_line():
    assert names({"ar": Traits("token")}, temperatures=[0.5, 2])[1:] == ["ar-t0.5", "ar-t2.0"]
    swept = names({"flow": Traits("flow")}, noise_levels=[0.2, 0.7], solver="cps", flow_steps=4)
    assert swept == ["flow-euler4", "flow-heun30", "flow-cps0.2", "flow-cps0.7"]


def test_several_policies_prefix_their_cells():
    kinds = {"/a/old.py:build": Traits("plain"), "/a/new.py:build": Traits("plain")}
    assert names(kinds, policy=list(kinds)) == ["old/sampled", "new/sampled"]


@pytest.mark.parametrize("given", ["0-2,7", "7, 0 - 2", "0–2 7 7", [0, 1, 2, 7], ["0-2", 7]])
def test_seeds_as_people_write_them(given):
    assert format_seeds(parse_seeds(given)) == "0-2,7"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_flags_override_a_file_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "plan.toml"
    text = '# café\r\ndraws = 4\r\nepisode_seconds = 5\r\npolicy = "p.py:make"\r\nout = "o"\r\n'
    path.write_bytes(text.encode(encoding))
    plan, execution = load_settings(path, {"draws": 6, "seeds": None})
    assert (plan.draws, plan.episode_seconds, len(plan.seeds)) == (6, 5, 15)
    assert plan.policy == (f"{tmp_path}/p.py:make",) and execution.out == tmp_path / "o"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("drawz = 4", "unknown key 'drawz'; did you mean 'draws'"),
        ("draws = 1", "draws: a spread needs at least 2 draws"),
        ("draws = true", "draws: must be a valid integer"),
        ('seeds = "5-3"', "seeds: the range 5-3 is empty"),
        ("seeds = []", "seeds: no seed"),
        ("seeds = -1", "seeds: '-1' is not a seed"),
        ('seeds = "0-99999999999"', "seeds: a plan holds at most"),
        ("seeds = 0-14", "not valid TOML"),
        ("temperatures = [1, -1]", "temperatures: must be greater than 0, not -1"),
        ("effect = nan", "effect: must be a finite number"),
        ("format = 2", "format: only 1 is known"),
        ("batch-width = 2\nbatch_width = 3", "batch-width is set twice"),
    ],
)
def test_a_bad_plan_names_the_file_field_and_fix(tmp_path, line, message):
    (tmp_path / "plan.toml").write_text(line)
    with pytest.raises(InputError, match=f"plan.toml: {message}"):
        load_settings(tmp_path / "plan.toml", {})

import json
import shlex

import pytest

from tests.helpers import ROOT, roll_out

ENV = f"{ROOT}/examples/slide_env.py"


def command_of(example):
    source = (ROOT / "examples" / f"{example}.py").read_text()
    command = source.split("\n\n")[1].partition('"""')[0].replace("\\\n", "")
    return [word.replace("examples/", f"{ROOT}/examples/") for word in shlex.split(command)[1:]]


@pytest.mark.parametrize(
    ("head", "name"),
    [("flow_head", "flow-sde0.5"), ("token_head", "ar-t1.0"), ("parallel_tokens", "ar-t1.0")],
)
@pytest.mark.slow
def test_an_example_runs_as_its_docstring_says(cli, head, name):
    status, out, _ = cli(*command_of(head), "--json", "--workers", 1)
    cell = json.loads(out)["cells"][name]
    assert status == 0 and cell["median_std"] > 0 and cell["mean_reward"] > 0.3


def test_the_plan_names_the_envs_arguments_reward_and_success():
    stack = {"policy": f"{ROOT}/examples/token_head.py:make_policy", "env": f"{ENV}:make_env"}
    stack |= {"seeds": "0-3", "draws": 2, "workers": 1}
    usual = roll_out(**stack)
    named = roll_out(**stack, reward=f"{ENV}:closeness", success=f"{ENV}:is_near")
    assert all(row["reward"] == -usual[key]["distance"] for key, row in named.items())
    assert all(row["success"] for row in named.values() if row["distance"] < 0.3)
    assert any(row["success"] and not usual[key]["success"] for key, row in named.items())
    stuck = roll_out(**stack, env_kwargs=["friction=1"])
    assert sum(row["reward"] for row in stuck.values()) < sum(r["reward"] for r in usual.values())

from tests.helpers import TOYS, toy

TOKENS = {"cell": "ar-t1.0", "learning_rate": 0.1}
FLOW = {"head": "LearnsFlow", "cell": "flow-sde0.5", "learning_rate": 0.01, "flow_steps": 4}


def aim(head="LearnsTokens", **settings):
    small = {"draws": 8, "batch_width": 32, "groups": 4, "steps": 3, "held_out_seeds": 20}
    return toy(f"{TOYS}/learnable.py:{head}", "Aim") | small | settings


def gaussian(head="Scaled", **settings):
    """It leaves the steps to the caller."""
    named = aim(policy=f"{TOYS}/trainable.py:{head}", cell="gaussian-std1.0") | settings
    return {key: value for key, value in named.items() if key != "steps" or key in settings}


def with_live_head(head):
    return gaussian(policy=head, skip_oracles=True)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}

"""What a run folder says of how its episodes went."""

from grpo_probe import live
from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.table import LostEpisode
from grpo_probe.sim.start import Start
from grpo_probe.text import counted

templates({"live-objects": live.LIMITS})


@words("starts-left-out")
def _starts_left_out(_: list[str], starts: list[tuple[int, str | None]], error: str) -> str:
    names = first_few((Start(*each) for each in starts), most=8)
    return (
        f"The env could not be reset to {counted(len(starts), 'start')}, which every figure "
        f"leaves out: {names} ({error}). A resume tries again."
    )


@words("episodes-lost")
def _episodes_lost(_: list[str], count: int, examples: list[dict[str, object]]) -> str:
    named = ", ".join(str(LostEpisode.model_validate(each)) for each in examples)
    rest = f" and {count - len(examples)} more" if count > len(examples) else ""
    return (
        f"{count} episodes were lost, and their cells wait for a resume: {named}{rest}. If it "
        "loses them too, give --seeds without theirs, and another --out."
    )


@words("tasks-lose-episodes")
def _tasks_lose_episodes(_: list[str], tasks: list[str]) -> str:
    return (
        f"If the task {first_few(tasks)} cannot be mended, leave it out of --suite, and give "
        "another --out."
    )

from grpo_probe.probe.analysis.advice.merged_cautions import Raised, merge_cautions, merge_warnings


def merged(*cautions):
    return merge_cautions([Raised(code, cell, said) for code, cell, *said in cautions])


def test_cautions_with_one_cause_become_one_and_the_most_serious_comes_first():
    found = merged(
        ("fragile", "a", "Resamples differ."),
        ("at-ceiling", "a", "95% succeed."),
        ("anchor-at-ceiling", "a", "So does the anchor."),
        ("few-draws", "a", "Groups have 3 draws."),
        ("few-draws", "b", "Groups have 3 draws."),
        ("failures", "b", "2 episodes broke."),
    )
    assert [each.codes for each in found] == [
        ["failures"],
        ["at-ceiling", "anchor-at-ceiling"],
        ["few-draws"],
        ["fragile"],
    ]
    assert found[1].text == "In a: 95% succeed. So does the anchor."
    assert found[2].text == "In a, b: Groups have 3 draws."


def test_rare_success_joins_the_envs_own_caution_about_the_same_cell():
    found = merged(
        ("spill", "a", "60% is spills.", "Mind it."),
        ("no-success", "a", "Few succeed."),
        ("spill", "b", "70% is spills.", "Mind it."),
        ("spill", "c", "80% is spills.", "Mind it."),
        ("no-success", "d", "None succeeds."),
    )
    assert [each.cells for each in found] == [["a", "b", "c"], ["d"]]
    assert found[0].text == (
        "In a: 60% is spills. Mind it. Few succeed. In b: 70% is spills. This concerns c too."
    )


def test_a_warning_that_cells_share_is_given_once():
    warnings = [("a", "it saturates."), ("b", "it saturates."), ("b", "another.")]
    assert merge_warnings(warnings) == ["a, b: it saturates.", "b: another."]

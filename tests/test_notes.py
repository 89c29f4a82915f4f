"""Every note has words, those words live in one place, and no code reads them."""

import ast

import grpo_probe
from grpo_probe.charts.words import wordings
from grpo_probe.notes import Note, warning
from tests.helpers import ROOT, read_rows, rows_of
from tests.test_conventions import SOURCES

LEVELS = ("reason", "caution", "warning", "hint")
TREES = {str(path.relative_to(ROOT)): ast.parse(path.read_text("utf-8")) for path in SOURCES}
OUTSIDE_THE_WORDS = [tree for name, tree in TREES.items() if not name.startswith("charts/words")]


def test_every_code_that_is_raised_has_words():
    raised = {
        node.args[0].value
        for tree in OUTSIDE_THE_WORDS
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in LEVELS
        if isinstance(node.args[0], ast.Constant)
    }
    assert len(raised) > 100 and raised <= wordings().keys()


def test_no_words_are_left_without_a_code():
    texts = {
        node.value
        for tree in OUTSIDE_THE_WORDS
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
    }
    assert {code.removeprefix("log-") for code in wordings().keys() - texts} <= {*texts, "declared"}


def test_no_code_compares_or_takes_apart_a_notes_sentence():
    def inspected(node):
        if isinstance(node, ast.Compare):
            return [node.left, *node.comparators]
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("re."):
            return node.args
        return [node.value] if isinstance(node, ast.Attribute | ast.Subscript) else []

    found = [
        f"{name}: {ast.unparse(node)}"
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if any(isinstance(each, ast.Attribute) and each.attr == "text" for each in inspected(node))
    ]
    assert not found


def test_a_result_is_the_same_after_it_is_stored():
    reads = read_rows(rows_of([[0.0, 1, None]] * 6))
    assert grpo_probe.Reads.model_validate_json(reads.model_dump_json()) == reads


def test_a_stored_note_keeps_its_sentence_though_its_code_is_gone():
    stored = warning("saturated", "c").model_dump() | {"code": "retired"}
    assert Note.model_validate(stored).text == warning("saturated", "c").text

"""Warnings that still come as sentences, until each has a code of its own."""

from grpo_probe.charts.words.wording import templates

templates({"unworded": "{sentence}"})

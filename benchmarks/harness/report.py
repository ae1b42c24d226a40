"""A run's records as terminal text and as Markdown."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests import peers

_PACKAGES = ["trio-mcp", "trio", "msgspec", "httpx", "mcp", "fastmcp", "uvicorn", "uvloop"]


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    versions = {platform.python_implementation(): platform.python_version()}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    with suppress(pytest.skip.Exception):
        versions["Node"] = subprocess.check_output([peers.node(), "-v"], text=True).strip("v\n")
        pinned = json.loads((peers.HERE / "package.json").read_text())["dependencies"]
        versions["TypeScript SDK"] = pinned["@modelcontextprotocol/server"]
    cores = len(os.sched_getaffinity(0))
    return {"hardware": f"{processor}, {cores} cores, {platform.system()}", "versions": versions}


def method(run):
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    return f"Medians of up to {run['rounds']} interleaved rounds on {run['hardware']}.\n{versions}."


def number(value):
    """Three significant digits, which is all that repeats from run to run."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def _figure(side):
    if "value" not in side:
        return next(iter(side))
    if side["p50_ms"] is None:
        return number(side["value"])
    return (
        f"{number(side['value'])} (p50 {number(side['p50_ms'])}, p99 {number(side['p99_ms'])} ms)"
    )


def as_text(row):
    lines = [f"{row['title']}, {row['unit']}"]
    for name, side in row["sides"].items():
        reason = side.get("skipped") or side.get("failed")
        lines.append(f"    {name:<14}{_figure(side)}" + (f": {reason}" if reason else ""))
    lines += [f"    {'met' if t['met'] else 'MISSED':<14}{t['text']}" for t in row["targets"]]
    return "\n".join(lines)


def _markdown(heads, lines):
    table = [heads, ["---", *("---" if head == "Result" else "--:" for head in heads[1:])], *lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def _table(rows):
    names = list(dict.fromkeys(name for row in rows for name in row["sides"]))
    lines = []
    for row in rows:
        figures = [_figure(row["sides"][name]) if name in row["sides"] else "" for name in names]
        verdicts = [t["text"] + ("" if t["met"] else " **missed**") for t in row["targets"]]
        lines.append([f"{row['title']}, {row['unit']}", *figures, "; ".join(verdicts)])
    return _markdown(["", *names, "Result"], lines)


def _grid(rows):
    """For rows titled "setting: work" that repeat in many settings: a column for each setting."""
    cells = {}
    for row in rows:
        setting, _, work = row["title"].partition(": ")
        ours, theirs = row["sides"].values()
        is_timed = "value" in ours and "value" in theirs
        rival = f"{ours['value'] / theirs['value']:.3g}x" if is_timed else f"peer {_figure(theirs)}"
        text = f"{_figure(ours)} ({rival})"
        is_met = all(target["met"] for target in row["targets"])
        cells.setdefault(f"{work}, {row['unit']}", {})[setting] = text if is_met else f"**{text}**"
    settings = list(dict.fromkeys(setting for line in cells.values() for setting in line))
    lines = [[work, *(line.get(s, "") for s in settings)] for work, line in cells.items()]
    return _markdown(["", *settings], lines)


def _section(name, about, rows):
    has_settings = all(": " in row["title"] and len(row["sides"]) == 2 for row in rows)
    return f"### {name}\n\n{about}\n\n{(_grid if has_settings else _table)(rows)}"


def as_markdown(run):
    sections = [_section(name, **scenario) for name, scenario in run["scenarios"].items()]
    return "\n\n".join([method(run), *sections]) + "\n"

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


def _table(rows):
    names = list(dict.fromkeys(name for row in rows for name in row["sides"]))
    table = [["", *names, "Result"], ["---", *["--:"] * len(names), "---"]]
    for row in rows:
        figures = [_figure(row["sides"][name]) if name in row["sides"] else "" for name in names]
        verdicts = [t["text"] + ("" if t["met"] else " **missed**") for t in row["targets"]]
        table.append([f"{row['title']}, {row['unit']}", *figures, "; ".join(verdicts)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def as_markdown(run):
    sections = [
        f"### {name}\n\n{scenario['about']}\n\n{_table(scenario['rows'])}"
        for name, scenario in run["scenarios"].items()
    ]
    return "\n\n".join([method(run), *sections]) + "\n"

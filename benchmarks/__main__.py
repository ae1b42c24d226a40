"""Measure trio-mcp beside other MCP libraries, on this machine and loopback only. Needs Linux.

The exit code is 1 if one of our sides failed. A missed target is reported and is no failure.
"""

import argparse
import importlib
import inspect
import json
import pkgutil
import resource
import signal
import sys
from pathlib import Path

from benchmarks.harness import chart, report, run_row

FORMAT = 1


def find_scenarios():
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [each.name for each in found if not each.ispkg and not each.name.startswith("_")]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "rows")}


def parse_arguments(scenarios):
    usual = [name for name, module in scenarios.items() if not getattr(module, "ON_REQUEST", False)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", default=usual, help=", ".join(scenarios))
    add("-k", default="", metavar="TEXT", help="only rows with this in their title")
    add("--quick", action="store_true", help="fewer and shorter rounds")
    add("--ours", action="store_true", help="leave out the other libraries")
    add("--load", type=Path, action="append", default=[], metavar="FILE", help="report saved runs")
    add("--json", type=Path, metavar="FILE", help="save the run")
    add("--markdown", type=Path, metavar="FILE", help="write the tables")
    add("--svg", type=Path, metavar="FILE", help="draw the chart")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(scenarios):
        parser.error(f"no scenario {', '.join(unknown)}; choose from {', '.join(scenarios)}")
    return arguments


def measure(scenarios, arguments):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped too.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rounds, seconds = (3, 0.15) if arguments.quick else (5, 0.5)
    run = {"format": FORMAT, **report.describe_machine(), "rounds": rounds, "scenarios": {}}
    print(report.method(run))
    for name in arguments.scenarios:
        records = []
        for row in scenarios[name].rows():
            if arguments.k in row.title:
                records.append(
                    run_row(row, rounds=rounds, seconds=seconds, only_ours=arguments.ours)
                )
                print("\n" + report.as_text(records[-1]), flush=True)
        if records:
            run["scenarios"][name] = {"about": inspect.getdoc(scenarios[name]), "rows": records}
    return run


def load(paths):
    """Join saved runs. A later run of a scenario replaces an earlier one."""
    joined = {}
    for path in paths:
        run = json.loads(path.read_text())
        if run.get("format") != FORMAT:
            sys.exit(f"{path} is not a saved run of format {FORMAT}")
        joined = run | {"scenarios": joined.get("scenarios", {}) | run["scenarios"]}
    return joined


def main():
    scenarios = find_scenarios()
    arguments = parse_arguments(scenarios)
    run = load(arguments.load) if arguments.load else measure(scenarios, arguments)
    if arguments.json:
        arguments.json.write_text(json.dumps(run, indent=1) + "\n")
    if arguments.markdown:
        arguments.markdown.write_text(report.as_markdown(run))
    if arguments.svg:
        arguments.svg.write_text(chart.as_svg(run))
    rows = [row for scenario in run["scenarios"].values() for row in scenario["rows"]]
    met = [target["met"] for row in rows for target in row["targets"]]
    failed = sum("failed" in next(iter(row["sides"].values())) for row in rows)
    print(
        f"\n{sum(met)} of {len(met)} targets met; our side failed in {failed} of {len(rows)} rows"
    )
    return 1 if failed else 0


sys.exit(main())

"""Plant each fault alone and see that the fuzzer finds it: python -m fuzz.prove [FAULT...]"""

import argparse
import socket
import sys
from pathlib import Path

import trio

from fuzz.planted.faults import FAULTS
from trio_mcp.fuzz import Report, Target, fuzz


def over_http(command: list[str]) -> Target:
    """A target that runs `command --port N`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return Target([*command, "--port", str(port)], f"http://127.0.0.1:{port}/mcp")


def planted(*faults: str, http: bool = False) -> Target:
    command = [sys.executable, "-S", str(Path(__file__).with_name("planted")), *faults]
    return over_http(command) if http else Target(command)


async def hunt(name: str, seed: int, **options) -> Report:
    """The fuzzer is told nothing about the fault."""
    target = planted(name, http=FAULTS[name].http)
    return await fuzz(target, seed=seed, **{"max_time": 30, "fail_fast": True} | options)


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    missed = []
    for name in options.faults:
        report = await hunt(name, options.seed)
        found = any(finding.check == FAULTS[name].check for finding in report.failures)
        titles = "; ".join(finding.title for finding in report.failures)
        print(
            f"{'found' if found else 'MISSED':7}{name:23}{report.seconds:5.1f} s  {titles}",
            flush=True,
        )
        missed += [] if found else [name]
    print(f"{len(options.faults) - len(missed)} of {len(options.faults)} found")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(trio.run(main))

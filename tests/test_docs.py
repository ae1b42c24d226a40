"""The code in the docs runs, and their links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    )
]


@pytest.mark.parametrize("code", BLOCKS)
def test_a_block_runs(code, tmp_path):
    (file := tmp_path / "example.py").write_text(code)
    shutil.copy(ROOT / "examples/notes.py", tmp_path / "server.py")
    is_test = re.search(r"^(async )?def test_", code, re.M)
    runner = ["-m", "pytest", "-q", "-o", "trio_mode=true"] if is_test else []
    command = [sys.executable, *runner, file]
    done = subprocess.run(
        command, cwd=tmp_path, input="", capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_quickstart_shows_a_cancellation():
    output = subprocess.check_output([sys.executable, ROOT / "examples/quickstart.py"], text=True)
    assert "notifications/cancelled" in output
    assert "20 + 22 = 42" in output


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            if not (target := page.parent / name if name else page).exists():
                broken.append((page.name, name))
            elif anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                if anchor not in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]:
                    broken.append((page.name, name, anchor))
    assert broken == []

"""The manual's examples run, its links lead somewhere, and its generated files are current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.generate import FILES

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def python_of(text):
    """The page's Python blocks, each at its own line, so that a traceback's numbers are the page's."""
    script = ""
    for block in FENCED.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def anchors_of(text):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if python_of(text)])
def test_examples_run(page, tmp_path):
    """Each page gets a process of its own, since examples register layers and operators."""
    script, folder = tmp_path / "page.py", tmp_path / "empty"
    script.write_text(python_of(PAGES[page]), encoding="utf-8")
    folder.mkdir()
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, f"{page} failed:\n{result.stderr[-4000:]}"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", FENCED.sub("", PAGES[page])):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), f"{page} links to {path}, which does not exist."
        assert not anchor or anchor in anchors_of(target.read_text(encoding="utf-8")), f"{path}#{anchor}"


@pytest.mark.parametrize("path", FILES)
def test_generated_file_is_current(path):
    is_current = (ROOT / path).read_text(encoding="utf-8") == FILES[path]()
    assert is_current, f"{path} is out of date. Run `python docs/generate.py`."

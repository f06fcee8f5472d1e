"""The documented commands and programs run as written."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

from gnnpipe import config
from gnnpipe.cli import main
from tests.support import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    text = page.read_text()
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.S):
        if language == "python":
            monkeypatch.setitem(sys.modules, "documented", module := ModuleType("documented"))
            exec(code, vars(module))
        for line in code.replace("python train.py", "gnnpipe train").splitlines():
            if language == "sh" and line.startswith("gnnpipe "):
                assert main(shlex.split(line)[1:]) == 0
    if page.name == "walkthrough.md":
        assert Path("predictions.csv").read_text().splitlines()[0] in text
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    names = {name for options in config.groups().values() for name in options}
    names |= {key.split(".")[-1] for key, _ in config.flattened(config.option("", "train"))} - {
        "defaults"
    }
    assert sorted(name for name in names if not re.search(rf"[`.=]{name}\b", text)) == []

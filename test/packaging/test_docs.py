import argparse
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A sample that starts like this is a part of the files that it names, and no program.
FILES = re.compile(r"(?:#|//) ((?:pyg_lib|csrc|test)/.*)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def samples(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_samples_run_and_links_lead_somewhere(page):
    for sample in samples(page, "python"):
        if not FILES.match(sample):
            exec(sample, {})
    prose = "".join(page.read_text("utf-8").split("```")[::2])
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text("utf-8").partition("## Docs")[2]
    assert sorted(re.findall(r"\(docs/(.*?)\)", table)) == [page.name for page in PAGES[1:]]


class Parsed(Exception):
    pass


@each_page
def test_scripts_take_the_commands_shown(page, monkeypatch):
    """Their own tests run them, on input that is small enough."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        raise Parsed(parse(*arguments))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    commands = "".join(samples(page, "sh")).replace("\\\n", "")
    for script, arguments in re.findall(r"((?:benchmark|examples)/\w+\.py)(.*)", commands):
        assert (ROOT / script).is_file()
        monkeypatch.syspath_prepend((ROOT / script).parent)
        monkeypatch.setattr(sys, "argv", [script, *shlex.split(arguments, comments=True)])
        if sys.argv[1:]:
            with pytest.raises(Parsed):
                runpy.run_path(str(ROOT / script), run_name="__main__")


@pytest.mark.slow
def test_the_recipe_for_a_new_op(tmp_path):
    """In a copy of the project, whose only kernel is the new one."""
    unwanted = shutil.ignore_patterns("*.so", "*.cpp", "*.cu", "test_*")
    for folder in "builder", "csrc", "pyg_lib", "test":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=unwanted)
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    page = ROOT / "docs/contributing.md"
    for sample in samples(page, "python|cpp"):
        path = tmp_path / FILES.match(sample)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(sample)
    diffs = "".join(samples(page, "diff"))
    for names, changes in re.findall(r"\+\+\+ (.*)\n((?: .*\n\+.*\n)+)", diffs):
        for path in map(tmp_path.joinpath, names.split(", ")):
            for above, line in re.findall(r" (.*\n)\+(.*\n)", changes):
                assert path.read_text().count(f"\n{above}") == 1
                path.write_text(path.read_text().replace(f"\n{above}", f"\n{above}{line}"))

    environment = {**os.environ, "FORCE_CUDA": "0"}
    for command in "setup.py build_ext --inplace", "-m pytest -k cpu":
        subprocess.run(
            [sys.executable, *command.split()], cwd=tmp_path, env=environment, check=True
        )

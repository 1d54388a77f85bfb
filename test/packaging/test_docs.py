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


def samples(page, language, section=None):
    text = page.read_text("utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    return re.findall(rf"```(?:{language})\n(.*?)```", text, flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.name == "serving.md")) for page in PAGES],
    ids=lambda page: page.name,
)
def test_samples_run(page, tmp_path, monkeypatch):
    """As one program, so that a sample can go on from those above it."""
    monkeypatch.chdir(tmp_path)
    exec("".join(each for each in samples(page, "python") if not FILES.match(each)), {})


@each_page
def test_links_lead_somewhere(page):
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


def follow(recipe, folder):
    """Writes the files of a recipe's samples, and adds the lines of its diffs."""
    page = ROOT / "docs/contributing.md"
    for sample in samples(page, "python|cpp", recipe):
        path = folder / FILES.match(sample)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(sample)
    diffs = "".join(samples(page, "diff", recipe))
    for names, changes in re.findall(r"\+\+\+ (.*)\n((?: .*\n\+.*\n)+)", diffs):
        for path in map(folder.joinpath, names.split(", ")):
            for above, line in re.findall(r" (.*\n)\+(.*\n)", changes):
                assert path.read_text().count(f"\n{above}") == 1
                path.write_text(path.read_text().replace(f"\n{above}", f"\n{above}{line}"))


def copy_the_project(folder, *unwanted):
    for name in "builder", "csrc", "pyg_lib", "test":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns(*unwanted))
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)


def run_python(arguments, folder):
    environment = {**os.environ, "FORCE_CUDA": "0"}
    command = [sys.executable, *shlex.split(arguments)]
    subprocess.run(command, cwd=folder, env=environment, check=True)


@pytest.mark.slow
def test_the_recipe_for_a_new_op(tmp_path):
    """In a copy of the project, whose only kernel is the new one."""
    copy_the_project(tmp_path, "*.so", "*.cpp", "*.cu", "test_*")
    follow("Adding an op", tmp_path)
    run_python("setup.py build_ext --inplace", tmp_path)
    run_python("-m pytest -k cpu", tmp_path)


@pytest.mark.slow
def test_the_recipe_for_a_new_layer(tmp_path):
    """With the cells of the matrix that neither compile nor start processes."""
    copy_the_project(tmp_path)
    follow("Adding a fused layer", tmp_path)
    cells = "LEConv and not (inductor or autocast or onnx or distributed)"
    files = "test/nn/test_le_conv.py test/nn/test_matrix.py"
    run_python(f"-m pytest {files} -m 'not gpu' -k 'le_conv or {cells}'", tmp_path)

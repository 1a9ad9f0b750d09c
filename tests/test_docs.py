"""The manual's examples and the notebooks run."""

import re
import runpy
import shlex
from pathlib import Path

import jax
import nbformat
import pytest
from nbclient import NotebookClient

import fmtsa_jax as fm
from fmtsa_jax.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search("```(python|console)", page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    fm.example_diary(people=6, days=30).to_frame().dropna().to_csv("ema.csv", index=False)
    names = {}
    for language, code in re.findall(r"```(python|console|toml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":  # its first line names the file
            Path(code.split()[1]).write_text(code)
        else:
            for command in re.findall(r"^\$ fmtsa (.*)", code, re.MULTILINE):
                assert main(shlex.split(command)) == 0, command


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(path, tmp_path, monkeypatch):
    for name in (
        "jax_compilation_cache_dir",
        "jax_compilation_cache_max_size",
        "jax_persistent_cache_min_compile_time_secs",
    ):
        monkeypatch.setenv(name.upper(), str(jax.config.values[name]))
    notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        assert sum("image/png" in output.get("data", {}) for output in cell.outputs) == cell.source.count("fm.plot.")
    assert any("text/html" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_the_api_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert page == (ROOT / "docs/api.md").read_text("utf-8"), "run: python docs/make_api.py"

"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from stridewise.cli import COMMANDS
from stridewise.graph import nodes, regions

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
OPTIONAL = "dask", "distributed", "jax", "numba", "numexpr", "pandas", "threadpoolctl", "torch", "xarray"


def python_of(page):
    """The page with all but its ```python blocks blanked, so that line numbers hold."""
    lines, inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        fence = line.startswith("```")
        lines.append(line if inside and not fence else "")
        if fence:
            inside = line == "```python"
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page).strip()], ids=lambda page: page.name)
def test_examples_run_without_optional_libraries(page, tmp_path):
    script = tmp_path / page.name
    script.write_text(python_of(page), encoding="utf-8")
    hide = f"sys.modules.update(dict.fromkeys({OPTIONAL}))"
    code = f"import runpy, sys; {hide}; runpy.run_path({script.name!r}, run_name='__main__')"
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", code], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\(([^):#]+)[#)]", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_command_is_documented():
    page = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"## {name}\n" not in page] == []


def test_the_architecture_page_shows_what_the_code_prints(tmp_path, capsys):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    example = page[page.index("## Softmax") : page.index("## A call")]
    (script := tmp_path / "softmax.py").write_text(re.search(r"```python\n(.*?)```", example, re.DOTALL)[1])
    runpy.run_path(script)
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", example, re.DOTALL))


def test_the_architecture_page_has_every_kind_of_node():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    kinds = {x for module in (nodes, regions) for x in vars(module).values() if isinstance(x, type)}
    assert [x for x in kinds if nodes.Node in x.__mro__[1:] and f"`{x.__name__}`" not in page] == []

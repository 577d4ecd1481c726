"""Every Python example in the README and the docs runs as written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: What a page's examples use beyond the `test` extra.
NEEDS = {
    "convolutions.md": ["matplotlib"],
    "dask.md": ["dask", "distributed", "sklearn"],
    "exchange.md": ["onnx", "onnxruntime"],
    "scikit-learn.md": ["sklearn"],
}


def examples(page):
    """Each block, after enough blank lines that a traceback gives its line on the page."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


def links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    found = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose)
    return [(page.parent / (name or page.name), anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, need, tmp_path, monkeypatch):
    for package in NEEDS.get(page.name, ()):
        need(package)
    monkeypatch.chdir(tmp_path)
    # A block may use what earlier blocks on its page defined.
    namespace = {"__name__": "__main__"}
    for source in examples(page):
        exec(compile(source, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_are_not_broken(page):
    targets = [target for target, _ in links(page)]
    assert [target for target in targets if not target.exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_are_not_broken(page):
    wanted = [(target, anchor) for target, anchor in links(page) if anchor]
    assert [(target.name, name) for target, name in wanted if name not in anchors(target)] == []

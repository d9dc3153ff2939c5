"""The pages that describe the source name only what is there, and leave out no folder."""

import re

import pytest
from support.program import ROOT

LAYERS = ("base", "kernels", "machine", "offload", "runtime", "tools")
SOURCES = [
    path
    for layer in (*LAYERS, "include")
    for path in (ROOT / layer).rglob("*")
    if path.suffix in {".c", ".h", ".hip"}
]
PAGES = ["architecture.md", "glossary.md", "pager.md", "walkthrough.md"]


def read(page):
    return (ROOT / "docs" / page).read_text()


@pytest.fixture(scope="module")
def names():
    code = "".join(path.read_text() for path in SOURCES)
    return {*re.findall(r"\w+", code), *re.findall(r"struct \w+", code)}


@pytest.mark.parametrize("page", PAGES)
def test_files_functions_and_structs_exist(names, page):
    file_names = {path.name for path in SOURCES}

    def exists(quoted):
        if quoted.split("/")[0] in {*LAYERS, "tests"} and "/" in quoted:
            return (ROOT / quoted).exists()
        if re.fullmatch(r"\w+\.(c|h|hip)", quoted):
            return quoted in file_names
        if name := re.fullmatch(r"(\w+)\(\)|(struct \w+|ds4p_\w+)", quoted):
            return (name[1] or name[2]) in names
        return True

    assert [quoted for quoted in re.findall(r"`([^`]+)`", read(page)) if not exists(quoted)] == []


def test_each_list_to_register_in_is_where_the_page_says():
    lists = re.findall(r"`(\w+)` in\s+`([\w/]+\.\w+)`", read("architecture.md"))
    assert len(lists) >= 5
    for name, path in lists:
        definition = rf"(#define|enum) {name}\b|\b{name}(\[\]|:.*)? = "
        assert re.search(definition, (ROOT / path).read_text()), f"{name} is not in {path}"


def test_every_folder_has_its_line():
    folders = {f"`{path.parent.relative_to(ROOT)}/`" for path in SOURCES}
    assert sorted(folder for folder in folders if folder not in read("architecture.md")) == []

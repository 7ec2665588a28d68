"""The sources keep to the architecture page, and the documents' links lead somewhere."""

import re

from support import ROOT


def folder_table():
    """What each folder uses, as the page says."""
    section = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(.+?)` \|.*\|(.*)\|$", section, re.MULTILINE)
    return {folder: re.findall(r"`(.+?)`", uses) for folder, uses in rows}


def reachable(table, name):
    return {name}.union(*(reachable(table, used) for used in table.get(name, [])))


def within(path, places):
    return any(path.is_relative_to(ROOT / place) for place in places)


def included_by(source):
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE):
        found = (folder / name for folder in (source.parent, ROOT, ROOT / "proto"))
        yield from (path.resolve() for path in found if path.is_file())


def test_folders_include_only_what_the_architecture_page_allows():
    table = folder_table()
    tops = {folder.split("/")[0] for folder in table}
    sources = [
        path for top in tops for path in (ROOT / top).rglob("*") if path.suffix in (".c", ".h", ".cu", ".cuh")
    ]
    assert sources and not [source for source in sources if not within(source, table)]
    for folder in table:
        allowed = reachable(table, folder)
        for source in (source for source in sources if within(source, [folder])):
            assert not [header for header in included_by(source) if not within(header, allowed)], source


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_documents_has_a_target():
    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert not broken

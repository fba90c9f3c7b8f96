"""The manual's links lead somewhere, in the checkout and as installed, and its tests exist."""

import re
import subprocess
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from support.programs import BUILD, DEADLINE, ROOT

MARKDOWN = MarkdownIt("commonmark").enable("table")


def pages_of(root):
    return sorted([*root.glob("*.md"), *root.glob("docs/**/*.md")])


def links_in(page):
    for block in MARKDOWN.parse(page.read_text()):
        for token in block.children or []:
            if target := token.attrGet("href") or token.attrGet("src"):
                yield urlsplit(target)


def anchors_in(page):
    """As GitHub makes them: a heading that repeats gets a number."""
    tokens = MARKDOWN.parse(page.read_text())
    titles = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(part.content for part in title.children) for title in titles]
    slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts]
    return {f"{slug}-{slugs[:i].count(slug)}".removesuffix("-0") for i, slug in enumerate(slugs)}


def local_links_in(page):
    """Yields the file and the anchor of each link that is not to a website."""
    for link in links_in(page):
        if not link.scheme:
            yield (page.parent / unquote(link.path or page.name)).resolve(), unquote(link.fragment)


def dead_links(root):
    return [
        (page.name, target.name, anchor)
        for page in pages_of(root)
        for target, anchor in local_links_in(page)
        if not (target.is_relative_to(root) and target.exists())
        or (anchor and anchor not in anchors_in(target))
    ]


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "a.md").write_text(
        "# The `--tp` flag\n[fine](#the---tp-flag) [heading](a.md#no) ![file](b.png) [outside](..)"
    )
    dead = [(target, anchor) for _, target, anchor in dead_links(tmp_path)]
    assert dead == [("a.md", "no"), ("b.png", ""), (tmp_path.parent.name, "")]


def test_no_link_is_dead_in_the_checkout():
    assert dead_links(ROOT) == []


def test_no_link_is_dead_in_the_installed_manual(tmp_path):
    install = ["cmake", "--install", BUILD, "--component", "manual", "--prefix", tmp_path]
    subprocess.run(install, check=True, timeout=DEADLINE)
    installed = tmp_path / "share/doc/reprise"
    assert [page.relative_to(installed) for page in pages_of(installed)] == [
        page.relative_to(ROOT) for page in pages_of(ROOT)
    ]
    assert dead_links(installed) == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _ in local_links_in(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_every_page_that_the_code_mentions_exists():
    folders = ["cli", "common", "deploy", "kernels", "proto", "scheduler", "tests", "worker"]
    search = ["grep", "-rIohE", r"\bdocs/[a-z/-]+\.md", *folders]
    mentioned = subprocess.check_output(search, cwd=ROOT, text=True).split()
    assert [path for path in mentioned if not (ROOT / path).exists()] == []


def names_in(suffix, pattern):
    files = (ROOT / "tests").rglob(f"*{suffix}")
    return {name for path in files for name in re.findall(pattern, path.read_text(), re.M)}


def test_every_hazard_names_tests_that_exist():
    tests = names_in(".py", r"^def (test_\w+)") | names_in(".cc", r"^TEST\w*\(\w+,\s+(\w+)\)")
    section = (ROOT / "docs/internals/testing.md").read_text().split("## Known hazards")[1]
    _, *rows = re.findall(r"^\| (.+) \| (.+) \|$", section, re.M)
    assert rows
    for hazard, cell in rows:
        named = set(re.findall(r"`(.+?)`", cell))
        assert named, hazard
        assert named <= tests, hazard

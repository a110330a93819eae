"""Runs the SQL of the README and of each page in docs/ that has the comment `<!-- tested -->`.

A page's ```sql blocks run in order, through psql, in one fresh database whose time zone is UTC.

- A ```text block that directly follows one is what its last statement prints.
- SQL between the lines `<!-- sql` and `-->` runs too, unseen by readers.
- A block that directly follows the comment `<!-- not run -->` is skipped.
"""

import os
import pathlib
import re
import subprocess

import pytest

ROOT = pathlib.Path(__file__).resolve().parent.parent
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
    if "<!-- tested -->" in page.read_text()
]
BLOCK = re.compile(
    r"""(?P<skip><!--\ not\ run\ -->\s*)?
        ^(?:```sql|<!--\ sql)\n (?P<sql>.*?) ^(?:```|-->)$
        (?:\s*^```text\n (?P<output>.*?) ^```$)?""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
SEPARATOR = "end of block"


def lines(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(db, page):
    blocks = [block for block in BLOCK.finditer(page.read_text()) if not block["skip"]]
    assert blocks
    if any(re.search(r"CREATE EXTENSION streamwin\b", block["sql"]) for block in blocks):
        db.execute("DROP EXTENSION streamwin")

    psql = subprocess.run(
        ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-P", "footer=off", "-d", db.info.dbname],
        input="".join(f"{block['sql']}\\echo {SEPARATOR}\n" for block in blocks),
        env={**os.environ, "PGTZ": "UTC", "PGDATESTYLE": "ISO"},
        capture_output=True,
        text=True,
        check=False,
    )
    outputs = psql.stdout.split(f"{SEPARATOR}\n")
    assert psql.returncode == 0, f"{psql.stderr}in\n{blocks[len(outputs) - 1]['sql']}"
    for block, output in zip(blocks, outputs, strict=False):
        if block["output"]:
            expected = lines(block["output"])
            assert lines(output)[-len(expected) :] == expected, f"{block['sql']}printed\n{output}"

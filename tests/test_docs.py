import inspect
import re
from pathlib import Path

import pytest

import sb3_xrl

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", sb3_xrl.__all__)
def test_the_reference_lists_every_public_name_with_its_real_arguments(name):
    assert re.search(rf"`{name}[`(]", REFERENCE)
    if call := re.search(rf"^\| `{name}\((.*?)\)`", REFERENCE, re.MULTILINE):
        listed, real = (
            set(filter(None, call[1].split(", "))),
            set(inspect.signature(getattr(sb3_xrl, name)).parameters),
        )
        if name == "ShapleyExplainer":
            real = set(inspect.signature(sb3_xrl.ShapleyExplainer.__init__).parameters) - {"self"}
        assert listed - {"..."} <= real
        assert "..." in listed or real - listed <= {"verbose"}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"(?:\]\(|src=\")(?!http)([^)\"#]*)#?([^)\"]*)", page.read_text(encoding="utf-8")
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]

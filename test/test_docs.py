import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for sample in re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL):
        exec(sample, {})
    for link in re.findall(r"\]\(([^):#]+)[)#]", text):
        assert (page.parent / link).exists()

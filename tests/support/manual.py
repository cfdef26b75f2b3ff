"""The README and the pages under docs/, as things to run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language="sh", section=None):
    text = PAGES[page].read_text()
    if section:
        text = text.split(f"# {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)

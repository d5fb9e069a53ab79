"""A commit's user manual as text, code and tables."""

import json
import re

from support.manual import blocks

# These two are for working on twinspark, and show its insides.
_NOT_FOR_USERS = ("architecture.md", "benchmarks.md")


class Manual:
    def __init__(self, folder):
        self.folder = folder
        found = [folder / "README.md", *sorted(folder.glob("docs/**/*.md"))]
        self.pages = {page.stem: page for page in found if page.name not in _NOT_FOR_USERS}

    def text(self, page):
        return self.pages[page].read_text()

    def blocks(self, page, *kinds):
        return [block for _, block in blocks(self.pages[page], *kinds)]

    def prose(self, page):
        return re.sub(r"^```.*?^```", "", self.text(page), flags=re.DOTALL | re.MULTILINE)

    def sections(self, page):
        """The text under each heading of the second level."""
        _, *parts = re.split(r"^## (.*)$", self.text(page), flags=re.MULTILINE)
        return dict(zip(parts[::2], parts[1::2], strict=True))

    def paragraph(self, page, having):
        """A table counts as one."""
        [found] = [each for each in self.prose(page).split("\n\n") if having in each]
        return found

    def python(self, page):
        """Its examples, with the job files that its shell commands write."""
        written = re.findall(r"^cat > \S+\.py <<'END'\n(.*?)^END$", self.text(page), re.DOTALL | re.MULTILINE)
        return "\n".join([*self.blocks(page, "python"), *written])

    def programs(self):
        for path in sorted([*self.folder.glob("jobs/*.py"), *self.folder.glob("examples/*.py")]):
            yield path.read_text()
        for path in sorted(self.folder.glob("notebooks/*.ipynb")):
            cells = json.loads(path.read_text())["cells"]
            yield "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def spans(text):
    """What stands in backticks."""
    return re.findall(r"`([^`\n]+)`", text)


def rows(text):
    """The cells of each table row that begins with code."""
    lines = (line for line in text.splitlines() if line.startswith("| `"))
    return [[cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def first_column(text):
    return [name for first, *_ in rows(text) for name in spans(first)]

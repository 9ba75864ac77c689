"""Builds the manual's site: build.py CHECKOUT FOLDER

The pages keep their places in the checkout, so their links work both here and in a git host's view.
A link to a source file leads to a page that shows that file.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
MODULES = ["", ".nn", ".optim", ".ops", ".sparse", ".spconv", ".io"]
LANGUAGES = {
    ".cc": "cpp",
    ".h": "cpp",
    ".py": "python",
    ".proto": "protobuf",
    ".yml": "yaml",
    ".yaml": "yaml",
}
# A block of code, which is left alone, or a link to a path.
LINK = re.compile(r"^```.*?^```|\]\((?!\w+:)([^)#\s]+)", re.M | re.S)


class Stage:
    """The files that MkDocs reads."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        self.checkout, self.folder = checkout, folder

    def write(self, name: str | Path, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def add_source(self, path: Path) -> None:
        name = path.relative_to(self.checkout)
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.suffix in LANGUAGES)
            for file in files:
                self.add_source(file)
            body = "".join(
                f"- [{f.relative_to(path)}]({f.relative_to(path.parent)}.md)\n" for f in files
            )
        else:
            body = f"````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}````\n"
        self.write(f"{name}.md", f"# {name}\n\n{body}")

    def add_page(self, page: Path) -> None:
        def follow(link: re.Match[str]) -> str:
            target = (page.parent / (link[1] or "")).resolve()
            # MkDocs reports what is missing.
            if not link[1] or target.suffix == ".md" or not target.exists():
                return link[0]
            if target.suffix == ".svg":
                self.write(target.relative_to(self.checkout), target.read_text())
                return link[0]
            self.add_source(target)
            return link[0].rstrip("/") + ".md"

        self.write(page.relative_to(self.checkout), LINK.sub(follow, page.read_text()))

    def add_api(self) -> None:
        self.write(
            "python.md",
            "# Python API\n\n" + "".join(f"::: shardline{name}\n\n" for name in MODULES),
        )
        variables = os.environ | {"OUTPUT": str(self.folder), "FILTER": str(HERE / "comments.sed")}
        subprocess.run(["doxygen", HERE / "Doxyfile"], cwd=self.checkout, env=variables, check=True)


def main() -> None:
    checkout, site = (Path(word).resolve() for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as work:
        stage = Stage(checkout, Path(work, "pages"))
        for page in [
            checkout / "README.md",
            checkout / "CHANGELOG.md",
            *checkout.glob("docs/**/*.md"),
        ]:
            stage.add_page(page)
        stage.add_api()
        shutil.copy(HERE / "mkdocs.yml", work)
        Path(work, "python").symlink_to(checkout / "python")
        sys.exit(subprocess.call(["mkdocs", "build", "--strict", "--site-dir", site], cwd=work))


if __name__ == "__main__":
    main()

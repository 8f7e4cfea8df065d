"""Runs the code on pages of the manual, and renews their figures and their printed output.

    python docs/figures/remake.py                              # the ideas, the diagnosis and all tutorials
    python docs/figures/remake.py docs/tutorials/how-wide.md   # one page

A figure is renewed if the page's code saves a file of its name. A `text` block directly after a `python` block is
replaced by what that code prints.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.style

FIGURES = Path(__file__).resolve().parent
CODE_AND_OUTPUT = re.compile(r"(?<!<!-- not run -->\n)^(```python\n(.*?)^```\n)(\n```text\n.*?^```\n)?", re.M | re.S)
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"]
STYLE = {
    "axes.prop_cycle": matplotlib.cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "legend.frameon": False,
    "savefig.dpi": 130,
}


def remake(page: Path) -> None:
    names = {}

    def with_output(match: re.Match) -> str:
        block, code, output = match.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        return f"{block}\n```text\n{printed.getvalue()}```\n" if output else block

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), matplotlib.style.context(STYLE):
        text = CODE_AND_OUTPUT.sub(with_output, page.read_text())
        for figure in Path().glob("*.png"):
            if f"figures/{figure.name}" in text:
                shutil.copy(figure, FIGURES)
    page.write_text(text)


if __name__ == "__main__":
    pages = [FIGURES.parent / "ideas.md", FIGURES.parent / "diagnosis.md", *FIGURES.parent.glob("tutorials/*.md")]
    for each in sys.argv[1:] or sorted(pages):
        print(each)
        remake(Path(each).resolve())

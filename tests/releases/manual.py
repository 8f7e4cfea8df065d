"""Finds the names that a release's manual shows. A name counts wherever the manual sets it as code."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

FLAG = r"(?<![\w-])--?[a-z][a-z-]*"
API_CODE = {"literal", "literal_strong", "doctest_block", "desc_name", "desc_parameter"}


def shown(checkout, record):
    """Those of the record's names and flags that the manual shows, and of its JSON keys for each command."""
    pages = [page.read_text() for page in [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]]
    code = "\n".join([*(code_in(page) for page in pages), api_code(checkout)])
    keys = {}
    for line, printed in record["json"].items():
        command = line.split()[0]
        keys.setdefault(command, set()).update(keys_in(pages, command) & words_of(printed))
    return {
        "names": sorted(names_in(code) & words_of([record["interfaces"], record["flags"]])),
        "json": {command: sorted(found) for command, found in keys.items() if found},
    }


def words_of(data):
    return set(re.findall(r'"([\w-]+)"', json.dumps(data)))


def keys_in(pages, command):
    """The words of paragraphs that speak of JSON, in sections that are named after the command or run it."""
    sections = [section for page in pages for section in re.split(r"^## ", page, flags=re.M)]
    own = [each for each in sections if each.startswith(f"{command}\n") or f"widelimit {command} " in each]
    paragraphs = [each for section in own for each in section.split("\n\n") if "json" in each.lower()]
    return set(re.findall(r"`(\w+)`", "\n".join(paragraphs)))


def code_in(markdown):
    """Without Sphinx's directives, and the paths of source files."""
    blocks = re.findall(r"^```(\S*)\n(.*?)^```|`([^`]+)`", markdown, re.M | re.S)
    code = [block + span for language, block, span in blocks if not language.startswith("{")]
    return re.sub(r"[\w/]+\.py\b|# .*", "", "\n".join(code))


def names_in(code):
    """A flag also names an argument: `--label-column` is `label_column=`."""
    flags = re.findall(FLAG, code)
    arguments = [flag.lstrip("-").replace("-", "_") for flag in flags]
    return {*re.findall(r"\w+", code), *re.findall(r"widelimit ([a-z-]+)", code), *flags, *arguments}


def api_code(checkout):
    """The signatures, attributes and code that docs/api.md takes from the docstrings. The release is on the path."""
    if not (checkout / "docs/api.md").exists():
        return ""
    subprocess.run([sys.executable, "-m", "sphinx", "-q", "-b", "xml", "docs", "site"], cwd=checkout, check=True)
    page = ElementTree.parse(checkout / "site/api.xml")
    return "\n".join(" ".join(each.itertext()) for each in page.iter() if each.tag in API_CODE)

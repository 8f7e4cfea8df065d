"""The site: `make docs`. Neither building it nor reading it needs a network."""

import re

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util import logging

import widelimit

project = "widelimit"
release = widelimit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
html_math_renderer = "mathml"
html_static_path = ["figures/site.css"]
html_css_files = ["site.css"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give shapes, which say more
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
strip_signature_backslash = True  # or fitted attributes lose their last underscore

# Docutils sets the subscript of an accented letter underneath it, unless an empty group stands between them.
ACCENTED = re.compile(r"\\(?:bar|d?dot|overline|(?:wide)?(?:hat|tilde))(?: \\?\w|\{[^{}]*\})(?=_)")


def write_formula(translator, node):
    """As MathML, which browsers typeset with no script. LaTeX that docutils does not know fails the build."""
    is_block = isinstance(node, nodes.math_block)
    try:
        formula = tex2mathml(ACCENTED.sub(r"\g<0>{}", node.astext()), as_block=is_block)
    except MathError as error:
        logging.getLogger(__name__).warning("%s in %r", error, node.astext(), location=node)
    else:
        formula = formula.replace(">‖</mo>", ' stretchy="false">‖</mo>')  # or a norm's two bars differ in height
        translator.body.append(f'<div class="formula">{formula}</div>' if is_block else formula)
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))

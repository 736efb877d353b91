"""Fills the Jinja2 templates in templates/. Import this module only when a page is to be made."""

import jinja2
from markupsafe import Markup

import ibscope
from ibscope.terminal import printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ibscope.report"),
    autoescape=True,
    # Control characters from the wire are spelled out, as they are in the terminal.
    finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["thousands"] = "{:,}".format


def render(template: str, **values: object) -> str:
    """Return the filled template, with every value escaped unless it is Markup."""
    return _TEMPLATES.get_template(template).render(values, version=ibscope.__version__)

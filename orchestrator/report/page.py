"""Renders a template into one file that needs nothing else, and can reach nothing else."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from statistics import median
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.report import wording
from orchestrator.report.charts import Chart

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def _shown(value: object) -> object:
    return wording.printable(value) if type(value) is str else value


def _chart_data(chart: Chart) -> str:
    series = [
        {
            "name": one.name,
            "points": [
                [x, *(float(f"{y:.5g}") for y in ys)]
                for x, *ys in one.points
                if all(map(math.isfinite, ys))
            ],
        }
        for one in chart.series
    ]
    return json.dumps(vars(chart) | {"series": series}, separators=(",", ":"))


def _prose(text: str) -> Markup:
    """Next steps set commands in backticks."""
    parts = re.split(r"`([^`]+)`", wording.printable(text))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


def _fragment(value: str) -> str:
    return quote(value, safe="/", errors="backslashreplace")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["say"] = wording
    environment.filters |= {
        "chart_data": _chart_data,
        "fragment": _fragment,
        "median": median,
        "prose": _prose,
        "n": "{:,}".format,
    }
    return environment


def _assets(names: Sequence[str]) -> str:
    return "\n".join((files(__package__) / "assets" / name).read_text("utf-8") for name in names)


def render(
    template: str, scripts: Sequence[str], styles: Sequence[str] = (), **context: object
) -> str:
    script = f'"use strict";\n{_assets(scripts)}'
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    style = _assets(("page.css", "views.css", "fabric.css", *styles, "print.css"))
    page = _environment().get_template(template)
    return page.render(style=Markup(style), script=Markup(script), policy=policy, **context)

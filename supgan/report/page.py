"""The report as one HTML file that needs no other."""

from base64 import b64encode
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from supgan_data.storage.files import signature

from .crops import Comparison
from .formats import grids
from .runs import Arm
from .tables import Table


def render_page(
    arms: Sequence[Arm],
    tables: Sequence[Table],
    trade_off: bytes | None,
    curves: bytes | None,
    comparisons: Sequence[Comparison],
) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "templates"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    return templates.get_template("page.html").render(
        signature=signature("report"),
        arms=[arm.name for arm in arms],
        trade_off=trade_off,
        grids=list(grids(tables)),
        curves=curves,
        comparisons=comparisons,
    )

"""Self-contained HTML pages, in which every value is escaped."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from PolypCADLib import __version__


def render(template: str, package: str = "PolypCADLib.reporting", **values: Any) -> str:
    """Fill a template from a package's `templates` folder. It may extend "base.html", and use the filter `png`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("PolypCADLib.reporting")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["png"] = png_uri
    return pages.get_template(template).render(version=__version__, **values)


def png_uri(picture: np.ndarray | bytes) -> str:
    """The `src` of an image, from 8-bit grey or RGB pixels or from a PNG file's bytes."""
    if isinstance(picture, np.ndarray):
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "PNG", compress_level=2)
        picture = file.getvalue()
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"

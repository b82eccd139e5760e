"""The report: one self-contained HTML page with the results of every study that has run."""

import json
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path

import jinja2
from PIL import Image

THUMBNAIL_FILENAME = "report-cover.png"  # not cover.png, which is the figure of Cover's curve
# These come first, in this order. The others follow alphabetically.
LEADING_STUDIES = (
    "separable",
    "nonseparable",
    "approximation",
    "capacity",
    "learning_curves",
    "xor",
    "depth",
)


def save_thumbnail(figure_path: Path, panel_extents: Iterable[float]) -> None:
    """Crop a figure to `panel_extents`: left, bottom, right and top, as fractions of its size."""
    left, bottom, right, top = panel_extents
    with Image.open(figure_path) as image:
        width, height = image.size
        thumbnail = image.convert("RGB").crop(
            (left * width + 2, (1 - top) * height, right * width, (1 - bottom) * height - 2)
        )
    thumbnail.thumbnail((480, 480))
    thumbnail.save(figure_path.with_name(THUMBNAIL_FILENAME))


def write_report(results_directory: Path) -> None:
    """Write index.html from the study.json files in the subdirectories of `results_directory`."""
    paths = {path.parent.name: path for path in sorted(results_directory.glob("[!.]*/study.json"))}
    studies = {
        name: json.loads(paths[name].read_text())
        for name in (*LEADING_STUDIES, *paths)
        if name in paths
    }

    def encode_image(study_name: str, filename: str = THUMBNAIL_FILENAME) -> str:
        """The image as a data URL, or "" if the file does not exist."""
        if not (path := results_directory / study_name / filename).exists():
            return ""
        return f"data:image/{path.suffix[1:]};base64,{b64encode(path.read_bytes()).decode()}"

    source = Path(__file__).with_name("report.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True)
    html = template.render(studies=studies, encode_image=encode_image)
    (results_directory / "index.html").write_text(html, "utf-8")

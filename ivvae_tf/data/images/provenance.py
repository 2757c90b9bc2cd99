"""The mark in the metadata of every picture that this package writes, and the function that reads it back."""

import json
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from PIL import ExifTags, Image, PdfParser
from PIL.PngImagePlugin import PngInfo

SOFTWARE = "ivvae_tf"
_SOURCE_KEY = "ivvae_tf:source"
_SVG_CREATOR = "{*}metadata/{*}RDF/{*}Work/{*}creator/{*}Agent/{*}title"
# IPTC's mark of a composite with a synthetic part, which photo libraries and search engines read.
_COMPOSITE_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/compositeSynthetic"/>'
    "</rdf:RDF></x:xmpmeta>"
)


class Mark(NamedTuple):
    """Says that this package wrote a picture. The fields are empty but for a redrawing of a file.

    Attributes:
        source_name: the name of the file that was redrawn, without its folder.
        source_digest: that file's `ImageFile.digest` in hexadecimal, as in the `digest` column of `Run.images`.
    """

    source_name: str = ""
    source_digest: str = ""


def read_mark(path: Path) -> Mark | None:
    """The mark of a picture that this package wrote, or None for any other file. It decodes no pixels."""
    try:
        if path.suffix.lower() == ".pdf":
            with PdfParser.PdfParser(str(path)) as document:
                return Mark() if document.info.Creator == SOFTWARE else None
        if path.suffix.lower() == ".svg":
            return Mark() if ElementTree.parse(path).findtext(_SVG_CREATOR) == SOFTWARE else None
        with Image.open(path, formats=("PNG", "GIF", "JPEG", "WEBP", "TIFF")) as image:
            if _software(image) != SOFTWARE:
                return None
            return Mark(**json.loads(image.info.get(_SOURCE_KEY, "{}")))
    # On a foreign or damaged file, the parsers raise errors of every type.
    except Exception:
        return None


def redrawing_metadata(mark: Mark, description: str) -> PngInfo:
    """The text chunks of a redrawn photo, for Pillow's `pnginfo`."""
    chunks = PngInfo()
    chunks.add_text("Software", SOFTWARE)
    chunks.add_text("Description", description)
    chunks.add_text(_SOURCE_KEY, json.dumps(mark._asdict()))
    chunks.add_itxt("XML:com.adobe.xmp", _COMPOSITE_XMP)
    return chunks


def savefig_options(file_format: str) -> dict[str, dict[str, Any]]:
    """The arguments with which Matplotlib's `savefig` marks a file of that format."""
    if file_format == "png":
        return {"metadata": {"Software": SOFTWARE}}
    if file_format in ("pdf", "svg", "svgz", "eps", "ps"):
        return {"metadata": {"Creator": SOFTWARE}}
    if file_format == "gif":
        return {"pil_kwargs": {"comment": SOFTWARE}}
    if file_format in ("jpg", "jpeg", "webp", "tif", "tiff"):
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = SOFTWARE
        return {"pil_kwargs": {"exif": exif.tobytes()}}
    return {}


def _software(image: Image.Image) -> str | None:
    if image.format == "PNG":
        return image.info.get("Software")
    if image.format == "GIF":
        return image.info.get("comment", b"").decode("latin-1")
    return image.getexif().get(ExifTags.Base.Software)

"""Keeps a photo's alpha channel and colour profile, which the model's pixels lack, and gives them to its redrawing."""

from typing import NamedTuple, Self

from PIL import Image, ImageChops

from ivvae_tf.data.images import image_files, pixel_ranges

# An ICC profile names its colour space in these bytes of its header.
_COLOUR_SPACE = slice(16, 20)
_SPACE_OF_MODE = {"L": b"GRAY", "LA": b"GRAY", "RGB": b"RGB ", "RGBA": b"RGB "}


class AlphaAndProfile(NamedTuple):
    """What a photo holds beside the pixels that the model sees.

    Attributes:
        transparent: the upright photo in mode LA or RGBA, if it has transparency.
        profile: its ICC profile, or no bytes.
    """

    transparent: Image.Image | None = None
    profile: bytes = b""

    @classmethod
    def from_image(cls, image: Image.Image) -> Self:
        profile = image.info.get("icc_profile") or b""
        if not image.has_transparency_data:
            return cls(None, profile)
        upright = image_files.as_stored(image, pixel_ranges.USUAL)
        if not isinstance(upright, Image.Image):
            return cls(None, profile)
        return cls(upright.convert("LA" if image.mode in ("L", "LA") else "RGBA"), profile)

    def restore(self, image: Image.Image, mask: Image.Image) -> Image.Image:
        """The redrawn `image` with the photo's alpha channel and profile. It may be edited in place."""
        wants_colour = self.profile[_COLOUR_SPACE] == _SPACE_OF_MODE["RGB"]
        if self.transparent is not None and self.transparent.mode == "RGBA":
            wants_colour = True
        if wants_colour and image.mode != "RGB":
            image = image.convert("RGB")

        if self.transparent is not None:
            alpha = self.transparent.getchannel("A")
            # The model saw these pixels flattened onto a background. Outside the mask they get their own colours back.
            is_flattened = alpha.point(lambda level: 255 if level < 255 else 0)
            is_unedited = mask.point(lambda level: 255 if level == 0 else 0)
            image.paste(self.transparent, mask=ImageChops.darker(is_flattened, is_unedited))
            image.putalpha(alpha)

        # A CMYK profile does not describe pixels that have been converted.
        if self.profile[_COLOUR_SPACE] == _SPACE_OF_MODE[image.mode]:
            image.info["icc_profile"] = self.profile
        return image

"""What the page says of each figure, by the name of its file."""

from pathlib import Path
from typing import NamedTuple, Self

_TITLES_AND_CAPTIONS = {
    "nearest_styles": (
        "The nearest style in every class",
        "All of these are real images. Beside the first of a row stands the image of each class whose style is "
        "nearest to it. They should share its colours, pose or background, and differ in class. An unlabelled "
        "image stands under the class that the model confidently predicts, which can be wrong.",
    ),
    "styles": (
        "Every style as every class",
        "These are the decoder's own drawings. Each row keeps the style of its first image, and each column should "
        "show its own class and no other.",
    ),
    "reconstructions": (
        "Reconstructions",
        "A soft class blurs an image whose class is uncertain. A hard class commits to the likeliest.",
    ),
    "samples": ("Samples", "New images. Each row is one random style."),
    "traversals": (
        "Latent traversals",
        "Each row moves one dimension of one image's style. A row that stays the same is an unused dimension.",
    ),
    "traversals.gif": ("Animated latent traversals", "A dimension should do the same to every image."),
    "information": (
        "Mutual information",
        "Disentangled means one dark cell in each row. MIG is the mean lead of the first over the second.",
    ),
    "confusion": (
        "Confusion matrix",
        "Right predictions are blue and mistakes orange. The darkest orange is the commonest.",
    ),
    "learning_curves": (
        "Learning curves",
        "The mean of each term over an epoch. The KL terms are estimates from single batches.",
    ),
}


class Picture(NamedTuple):
    """A PNG or GIF file to embed. `key` is the figure's own: it spells out the names that it could only number."""

    file: Path
    title: str
    caption: str
    key: str = ""

    @classmethod
    def from_file(cls, file: Path, key: str = "") -> Self:
        """A run's figure, with the words that go with its file's name. That may end in `_` and a head's name."""
        stem = file.name.removesuffix(".png")
        for name, (title, caption) in _TITLES_AND_CAPTIONS.items():
            if stem == name or stem.startswith(f"{name}_"):
                head = stem[len(name) + 1 :]
                return cls(file, f"{title}: {head}" if head else title, caption, key)
        raise KeyError(f"There is no caption for {file.name}.")

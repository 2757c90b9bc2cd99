"""Words what a run's metrics say of its sites, and of the images that no label speaks for."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ivvae_tf.data.findings import counted, some
from ivvae_tf.report.heads import whole_percent

_CONFOUNDED = 0.3
_FEWEST_TEST_LABELS = 10


class SiteRow(NamedTuple):
    name: str
    images: int
    labels: int
    test_labels: int
    error: str


def rows(metrics: Mapping[str, Any]) -> list[SiteRow]:
    return [
        SiteRow(
            name,
            own["images"],
            own["labels"],
            own["test_labels"],
            f"{own['error']:.1%}" if "error" in own else "unknown",
        )
        for name, own in metrics.get("sites", {}).items()
    ]


def reliance_in_words(metrics: Mapping[str, Any]) -> str:
    return (
        f"The site tells {whole_percent(metrics['site_reliance'])} of the predicted class (site_reliance). That is "
        "near 0 unless the sites really have different classes."
    )


def warnings_of(metrics: Mapping[str, Any]) -> Iterator[str]:
    sites = metrics.get("sites", {})
    if metrics.get("site_confounding", 0) > _CONFOUNDED:
        told, left = (whole_percent(metrics[key]) for key in ("site_confounding", "site_reliance"))
        yield (
            f"Class and site are confounded in the labels: a label's site tells {told} of its class. With the sites' "
            f"effects taken out, the site tells {left} of the predicted class. To be sure of the answers, label each "
            "class at more than one site."
        )
    untested = [name for name, own in sites.items() if not own["test_labels"]]
    if untested and len(untested) < len(sites):
        yield (
            f"The measured error does not speak for {counted(len(untested), 'site')} without test labels: "
            f"{some(untested)}. Label a few images there under Measure."
        )
    if far := metrics.get("far_from_labels"):
        yield _far_in_words(far, bool(sites))


def _far_in_words(found: Mapping[str, Any], has_sites: bool) -> str:
    far, near = found["far"], found["near"]
    words = [f"{whole_percent(found['share'])} of the images lie far from every training label."]
    if "error" in far and far["test_labels"] >= _FEWEST_TEST_LABELS:
        elsewhere = f", against {near['error']:.1%} elsewhere" if "error" in near else ""
        words.append(
            f"The overall error does not speak for them: on {far['test_labels']:,} such test images it is "
            f"{far['error']:.1%}{elsewhere}."
        )
    else:
        words.append("Hardly any test label is among them, so the measured error does not speak for them.")
    words.append("The report shows some, and audit.csv marks all. Label those that the report or --suggest lists.")
    if found["likely_site"]:
        words.append(f"They seem to come from other sites: train again with {found['likely_site']}.")
    elif not has_sites:
        words.append("If they come from other cameras or places, say which with --site_column or --site_level.")
    return " ".join(words)

"""Describes a run's scores by site (domain), and the images that lie far from every label."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ivvae_tf.data.findings import counted, some
from ivvae_tf.report.heads import whole_percent

_CONFOUNDED = 0.3
_MIN_TEST_LABELS = 10


class SiteRow(NamedTuple):
    """A row of the table of sites. `error` and its 95% `interval` are in words."""

    name: str
    images: int
    labels: int
    test_labels: int
    error: str
    interval: str


def table_rows(metrics: Mapping[str, Any]) -> list[SiteRow]:
    rows = []
    for name, site in metrics.get("sites", {}).items():
        error = f"{site['error']:.1%}" if "error" in site else "unknown"
        rows.append(SiteRow(name, site["images"], site["labels"], site["test_labels"], error, _describe_interval(site)))
    return rows


def verdict(metrics: Mapping[str, Any]) -> list[str]:
    """Sentences on how the error differs between the sites, if the run has any."""
    sites = metrics.get("sites", {})
    tested = sorted((name for name in sites if "error" in sites[name]), key=lambda name: sites[name]["error"])
    untested = [name for name in sites if name not in tested]

    def error_at(name: str) -> str:
        return f"{sites[name]['error']:.1%} at {name!r} (95% interval {_describe_interval(sites[name])})"

    sentences = []
    if len(tested) > 1:
        sentences.append(
            f"Across {len(tested)} sites, the error runs from {error_at(tested[0])} to {error_at(tested[-1])}."
        )
    elif tested:
        sentences.append(f"The error is measured at one site: {error_at(tested[0])}.")
    if untested:
        sentences.append(f"The error is not measured at {counted(len(untested), 'site')}: {some(untested)}.")
    return sentences


def describe_reliance(metrics: Mapping[str, Any]) -> str:
    return (
        f"The site tells {whole_percent(metrics['site_reliance'])} of the predicted class (site_reliance). That is "
        "near 0 unless the sites really have different classes."
    )


def warnings_of(metrics: Mapping[str, Any]) -> Iterator[str]:
    sites = metrics.get("sites", {})
    if metrics.get("site_confounding", 0) > _CONFOUNDED:
        yield (
            "Class and site are confounded in the labels: a label's site tells "
            f"{whole_percent(metrics['site_confounding'])} of its class. With the domain shift taken out, the site "
            f"tells {whole_percent(metrics['site_reliance'])} of the predicted class. To be sure of the predictions, "
            "label each class at more than one site."
        )
    untested = [name for name, site in sites.items() if not site["test_labels"]]
    if 0 < len(untested) < len(sites):
        yield (
            f"The measured error does not speak for {counted(len(untested), 'site')} without test labels: "
            f"{some(untested)}. Label a few images there under Measure."
        )
    if metrics.get("far_from_labels"):
        yield _describe_far_images(metrics["far_from_labels"], bool(sites))


def _describe_interval(site: Mapping[str, Any]) -> str:
    """With several heads the error is their mean, and each has an interval of its own."""
    intervals = []
    for key, value in site.items():
        if key.startswith("error_interval"):
            head = key.removeprefix("error_interval").removeprefix("_")
            low, high = value
            intervals.append(f"{low:.1%} to {high:.1%} for {head}" if head else f"{low:.1%} to {high:.1%}")
    return ", ".join(intervals)


def _describe_far_images(scores: Mapping[str, Any], has_sites: bool) -> str:
    far = scores["far"]
    near = scores["near"]
    sentences = [f"{whole_percent(scores['share'])} of the images lie far from every training label."]
    if "error" in far and far["test_labels"] >= _MIN_TEST_LABELS:
        elsewhere = f", against {near['error']:.1%} elsewhere" if "error" in near else ""
        sentences.append(
            f"The overall error does not speak for them: on {far['test_labels']:,} such test images it is "
            f"{far['error']:.1%}{elsewhere}."
        )
    else:
        sentences.append("Hardly any test label is among them, so the measured error does not speak for them.")
    sentences.append("The report shows the best of them to label, and audit.csv marks all.")
    if scores["likely_site"]:
        sentences.append(f"They seem to come from other sites: train again with {scores['likely_site']}.")
    elif not has_sites:
        sentences.append("If they come from other cameras or places, say which with --site_column or --site_level.")
    return " ".join(sentences)

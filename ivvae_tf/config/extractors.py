"""Sets a feature extractor up as a config says. Whoever does so shares the run's cached features."""

from ivvae_tf.config.schema import Config
from ivvae_tf.features.extractor import FeatureExtractor


def configure_extractor(
    extractor: FeatureExtractor, config: Config, default_precision: str | None = None
) -> FeatureExtractor:
    """With the config's precision, flips and cache. Without any precision it takes this machine's fastest."""
    if config.training.precision == "float32":
        default_precision = "float32"
    extractor = extractor.with_precision(config.model.backbone_precision or default_precision)
    return extractor.with_augmentation(config.model.augmentation).replace(cache_dir=config.data.cache_dir)

"""Fine-tuned classifiers. A model blends their logits with those of its linear probe."""

from ivvae_tf.features.tuned.classifier import TunedClassifier
from ivvae_tf.features.tuned.convnet import SmallConvNet
from ivvae_tf.features.tuned.patch_head import PatchHead
from ivvae_tf.features.tuned.tuned_backbones import TunedBackbone, TunedTail

# By the value of `--finetune`.
CLASSIFIERS: dict[str, type[TunedClassifier]] = {
    kind.depth: kind for kind in (SmallConvNet, PatchHead, TunedTail, TunedBackbone)
}

__all__ = ["CLASSIFIERS", "PatchHead", "SmallConvNet", "TunedBackbone", "TunedClassifier", "TunedTail"]

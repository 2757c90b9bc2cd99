"""Feature extraction: pooled features of frozen backbones, behind one cached call."""

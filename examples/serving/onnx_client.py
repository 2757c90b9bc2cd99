"""Classifies image files with onnxruntime and Pillow, and no TensorFlow: python onnx_client.py model.onnx a.jpg"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
mode = "L" if session.get_inputs()[0].shape[3] == 1 else "RGB"
for file in sys.argv[2:]:
    image = Image.open(file)
    image.draft(None, (metadata["draft_side"], metadata["draft_side"]))
    pixels = np.atleast_3d(ImageOps.exif_transpose(image).convert(mode))
    probs = session.run(["class_probs"], {"images": pixels[None]})[0][0]
    print(f"{file}\t{metadata['class_names'][probs.argmax()]}\t{probs.max():.3f}")

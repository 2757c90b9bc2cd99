"""Classifies image files through TF Serving's REST port, with the standard library alone.

python rest_client.py localhost:8501 a.png b.jpg
"""

import base64
import json
import sys
import urllib.request
from pathlib import Path


def classify(address: str, files: list[str]) -> list[tuple[str, float]]:
    instances = [{"image_bytes": {"b64": base64.b64encode(Path(file).read_bytes()).decode()}} for file in files]
    body = json.dumps({"signature_name": "encode_bytes", "instances": instances}).encode()
    with urllib.request.urlopen(f"http://{address}/v1/models/ivvae:predict", body, timeout=30) as response:
        return [(row["class_name"], max(row["class_probs"])) for row in json.load(response)["predictions"]]


if __name__ == "__main__":
    for file, (name, confidence) in zip(sys.argv[2:], classify(sys.argv[1], sys.argv[2:]), strict=True):
        print(f"{file}\t{name}\t{confidence:.3f}")

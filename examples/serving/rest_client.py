"""Classifies image files through TF Serving's REST port, with the standard library alone.

python rest_client.py localhost:8501 a.png b.jpg
"""

import base64
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path


def classify(address: str, files: list[str]) -> list[tuple[str, float] | str]:
    """For each file its class and the confidence, or else the fault that the server found in it."""
    instances = [{"image_bytes": {"b64": base64.b64encode(Path(file).read_bytes()).decode()}} for file in files]
    body = json.dumps({"signature_name": "encode_bytes", "instances": instances}).encode()
    with urllib.request.urlopen(f"http://{address}/v1/models/ivvae:predict", body, timeout=30) as response:
        rows = json.load(response)["predictions"]
    return [row["fault"] or (row["class_name"], max(row["class_probs"])) for row in rows]


def main(address: str, *files: str) -> int:
    try:
        results = classify(address, list(files))
    except urllib.error.HTTPError as error:
        # The reason is in the body of the reply.
        sys.exit(f"The server refused the request ({error.code}): {error.read().decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"The request was not answered: {error}")
    status = 0
    for file, result in zip(files, results, strict=True):
        if isinstance(result, str):
            print(f"{file}: {result}", file=sys.stderr)
            status = 1
        else:
            name, confidence = result
            print(f"{file}\t{name}\t{confidence:.3f}")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Ask TF Serving about image files, with the standard library alone.

python examples/serving/client.py http://localhost:8501/v1/models/model a.jpg b.png
"""

import base64
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path


def ask(model_url: str, file: str) -> dict:
    """One file in a request, so that a bad file fails only itself."""
    body = json.dumps({"instances": [{"b64": base64.b64encode(Path(file).read_bytes()).decode()}]})
    try:
        with urllib.request.urlopen(f"{model_url}:predict", body.encode(), timeout=60) as reply:
            (answer,) = json.load(reply)["predictions"]
    except urllib.error.HTTPError as error:
        return json.load(error)
    return answer if isinstance(answer, dict) else {"values": answer}  # A lone output comes without its name.


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(json.dumps({"path": name, **ask(sys.argv[1], name)}))

"""python with_litert.py MODEL.tflite PHOTO prints the best label and its score. It needs ai-edge-litert and Pillow."""

import json
import sys
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import Model
from photo import framed

content = Path(sys.argv[1]).read_bytes()
model = Model.GetRootAs(content)
entry = next(e for e in map(model.Metadata, range(model.MetadataLength())) if e.Name() == b"keras_resnet")
notes = json.loads(model.Buffers(entry.Buffer()).DataAsNumpy().tobytes())

run = Interpreter(model_content=content).get_signature_runner()
images = framed(sys.argv[2], notes["framing"], channels=run.get_input_details()["images"]["shape"][-1])
scores = run(images=images)["probabilities"][0]
print(notes["task"]["names"][scores.argmax()], scores.max())

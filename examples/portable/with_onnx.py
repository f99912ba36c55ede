"""python with_onnx.py MODEL.onnx PHOTO prints the best label and its score. It needs onnxruntime and Pillow."""

import json
import sys

import onnxruntime
from photo import framed

session = onnxruntime.InferenceSession(sys.argv[1])
notes = json.loads(session.get_modelmeta().custom_metadata_map["keras_resnet"])
images = framed(sys.argv[2], notes["framing"], channels=session.get_inputs()[0].shape[-1])
scores = session.run(["probabilities"], {"images": images})[0][0]
print(notes["task"]["names"][scores.argmax()], scores.max())

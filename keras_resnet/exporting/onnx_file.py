"""An ONNX file. In int8 it has the QuantizeLinear and DequantizeLinear pairs that runtimes fuse."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.exporting.checking import PIXELS
from keras_resnet.exporting.formats import NOTES_KEY, Format, Served, notes_for
from keras_resnet.exporting.int8_ops import Simulated
from keras_resnet.exporting.quantising import Quantised
from keras_resnet.exporting.signatures import portable
from keras_resnet.inference.predictor import Predictor
from keras_resnet.inference.steps import Arithmetic

OPSET = 17


class Onnx(Format):
    name, suffix, packages = "onnx", ".onnx", ("tf2onnx", "onnxruntime")

    def write(self, draft: Path, predictor: Predictor, network: Quantised | None) -> None:
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        function = portable(predictor, Simulated(network) if network else Arithmetic())
        with self._converting():
            model, _ = tf2onnx.convert.from_function(function, [predictor.input_spec], opset=OPSET)
        if network:
            _store_as_integers(model.graph, network)
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "N"
        model.metadata_props.add(key=NOTES_KEY, value=json.dumps(notes_for(predictor)))
        draft.write_bytes(model.SerializeToString())

    def open(self, draft: Path) -> Served:
        import onnxruntime

        with self._converting():
            session = onnxruntime.InferenceSession(draft.read_bytes(), providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return {PIXELS: lambda images: dict(zip(names, session.run(None, {"images": np.asarray(images)}), strict=True))}


def _store_as_integers(graph: Any, network: Quantised) -> None:
    """The converter renames and merges nodes, so each convolution is known again by its kernel's values."""
    from onnx import helper, numpy_helper

    by_values = {kernel.values.transpose(3, 2, 0, 1).tobytes(): step for step, kernel in network.kernels.items()}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers = []

    def dequantised(name: str, whole: np.ndarray, steps: np.ndarray) -> str:
        parts = {f"{name}/whole": whole, f"{name}/steps": steps, f"{name}/zeros": np.zeros(len(steps), whole.dtype)}
        stored.update({key: numpy_helper.from_array(array, key) for key, array in parts.items()})
        readers.append(helper.make_node("DequantizeLinear", list(parts), [name], axis=0))
        return name

    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in stored:
            weights, *bias = (numpy_helper.to_array(stored[name]) for name in node.input[1:])
            if step := by_values.get(weights.tobytes()):
                kernel, name = network.kernels[step], node.output[0]
                node.input[1] = dequantised(f"{name}/kernel", kernel.weights.transpose(3, 2, 0, 1), kernel.steps)
                steps = kernel.steps * np.float32(network.grids[step.sources[0]].step)
                node.input[2:] = [dequantised(f"{name}/bias", np.rint(b / steps).astype(np.int32), steps) for b in bias]
    nodes = [*readers, *graph.node]
    used = {name for node in nodes for name in node.input}
    graph.CopyFrom(
        helper.make_graph(
            nodes, "resnet", graph.input, graph.output, [stored[name] for name in sorted(used & set(stored))]
        )
    )

"""A LiteRT (TensorFlow Lite) file."""

import contextlib
import io
import json
import os
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_resnet.exporting.checking import PIXELS
from keras_resnet.exporting.formats import NOTES_KEY, Format, Served, notes_for
from keras_resnet.exporting.int8_ops import Simulated
from keras_resnet.exporting.quantising import Kernel, Quantised
from keras_resnet.exporting.signatures import portable
from keras_resnet.inference.predictor import Predictor
from keras_resnet.inference.steps import Arithmetic


class LiteRT(Format):
    name, suffix, packages = "litert", ".tflite", ("ai_edge_litert",)

    def write(self, draft: Path, predictor: Predictor, network: Quantised | None) -> None:
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        function = portable(predictor, _WithRoundedKernels(network) if network else Arithmetic())
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], tf.Module())
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if network else []
        with self._converting(), contextlib.redirect_stdout(io.StringIO()):
            model = schema.ModelT.InitFromPackedBuf(converter.convert())
        entry, text = schema.MetadataT(), schema.BufferT()
        entry.name, entry.buffer = NOTES_KEY, len(model.buffers)
        text.data = list(json.dumps(notes_for(predictor)).encode())
        model.metadata, model.buffers = [*(model.metadata or ()), entry], [*model.buffers, text]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        draft.write_bytes(builder.Output())

    def open(self, draft: Path) -> Served:
        from ai_edge_litert.interpreter import Interpreter

        with self._converting():
            runner = Interpreter(model_content=draft.read_bytes(), num_threads=os.cpu_count()).get_signature_runner()
        return {PIXELS: lambda images: runner(images=np.asarray(images))}


class _WithRoundedKernels(Simulated):
    def kernel(self, kernel: Kernel) -> tf.Tensor:
        """From this op, the converter takes each filter's step."""
        reach = 127 * kernel.steps
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(kernel.values, -reach, reach, narrow_range=True)

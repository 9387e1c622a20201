"""A fitted model as one ONNX file: one more reading of its network and its head. It needs the extra `onnx`."""

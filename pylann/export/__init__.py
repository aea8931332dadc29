"""A network's layers as a torch module or an ONNX model."""

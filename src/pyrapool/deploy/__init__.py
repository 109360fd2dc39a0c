"""A model outside this process: as an ONNX graph, or behind HTTP."""

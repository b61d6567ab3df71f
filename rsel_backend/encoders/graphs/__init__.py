"""The pretrained models as ONNX graphs, which run faster than torch on a CPU."""

"""The pretrained models as ONNX graphs, which run faster than torch on a CPU.

We build the graphs ourselves. With `torch.onnx.export` and ONNX Runtime's quantiser they take several times as long
to make, DINOv2 runs slower, and SigLIP's features are spoilt. `benchmarks/onnx_export.py` measures this.
"""

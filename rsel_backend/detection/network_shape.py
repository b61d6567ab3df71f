"""What the detector and its ONNX graph must agree on. It is apart, so that the graph needs no torch."""

N_HEADS = 2
DILATIONS = (1, 2)  # of the layers that gather context
CELLS = 2  # along a patch's side
LEAST_SCORE = 0.1
CORE = 0.8  # of each side of a box: the part that it is named by

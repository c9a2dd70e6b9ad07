"""Random whole graphs, held against LiteRT and onnxruntime."""

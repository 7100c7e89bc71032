"""Bundles: directories of ONNX graphs with a `model.json` manifest that describes them."""

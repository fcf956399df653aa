"""Model bundles: finding, downloading and loading ONNX files, and running them on a device."""

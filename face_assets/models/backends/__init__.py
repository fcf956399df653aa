"""Inference backends: OpenVINO on the CPU, torch on a GPU, and a proxy for worker processes."""

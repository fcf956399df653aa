"""Video files as containers of sampled frames. PyAV is imported on first use."""

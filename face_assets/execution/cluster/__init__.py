"""Many machines: each run hosts a Dask scheduler, which `face-assets worker` processes join."""

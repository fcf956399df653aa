"""Running any graph of stages: their declaration, the cache, the scheduler and the executors."""

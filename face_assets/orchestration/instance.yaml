telemetry:
  enabled: false
nux:
  enabled: false
# Capturing a run's output would take the terminal away from the progress bars.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

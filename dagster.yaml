# For `dagster dev` and `dg dev` in this checkout: they share the instance of the project in data/.
storage:
  sqlite:
    base_dir: data/dagster
telemetry:
  enabled: false
nux:
  enabled: false

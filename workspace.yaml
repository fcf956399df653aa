load_from:
  - python_module: face_assets.definitions

"""The names of the files and directories in a dataset directory."""

MANIFEST_FILE = "manifest.parquet"
NAMES_FILE = "names.parquet"
RUN_FILE = "run.json"
CONTENTS_FILE = ".contents.json"
STAGE_RECORD_FILE = ".stage.json"
PICTURES_FILE = ".pictures.json"
FACES_DIRECTORY = "faces"
MODELS_DIRECTORY = "models"
REPORT_DIRECTORY = "report"
REPORT_PAGE_FILE = "index.html"  # in REPORT_DIRECTORY

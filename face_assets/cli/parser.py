"""The commands and their arguments. Nothing slow is imported, so that --help is quick."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

USAGE_ERROR_STATUS = 2
EXPORT_FORMATS = ("folders", "recordio", "webdataset", "parquet", "pairs")


class OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR_STATUS, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    """Each option's `dest` is a parameter of the command's function in commands.py."""
    parser = OneLineErrorParser(
        prog="face-assets",
        description="Turn a collection of photos into a clean face recognition training set.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        "clean": (_add_clean_arguments, "clean a directory of photos into PROJECT/dataset"),
        "scan": (_add_scan_arguments, "register new shards, and print the partition range"),
        "review": (_add_review_arguments, "serve an app to check and correct a dataset"),
        "ui": (_add_ui_arguments, "serve Dagster's UI and daemon for a project, on loopback"),
        "worker": (_add_project_argument, "join a project's runs, on one of many machines"),
        "export": (_add_export_arguments, "write a frozen copy of the dataset for a trainer"),
        "search": (_add_search_arguments, "find the identities that resemble a photo's faces"),
        "explain": (_add_explain_arguments, "show what each stage decided about a photo"),
        "forget": (_add_forget_arguments, "remove a person or a photo from all of a project"),
        "evaluate": (_add_evaluate_arguments, "measure a model bundle on a verification set"),
        "cluster": (_add_cluster_arguments, "cluster your own embeddings into DIR/labels.parquet"),
    }
    for name, (add_arguments, purpose) in commands.items():
        command = subparsers.add_parser(name, help=purpose, description=purpose)
        add_arguments(command)
        _add_output_arguments(command, has_report=name not in ("review", "ui", "worker"))
    return parser


def _add_clean_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "photos", metavar="SOURCE", nargs="+", help="a directory, archive, .rec or URL; only read"
    )
    command.add_argument(
        "--out",
        dest="project",
        metavar="PROJECT",
        type=Path,
        required=True,
        help="created if missing",
    )
    _add_project_settings(command)


def _add_scan_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    command.add_argument(
        "--photos", metavar="SOURCE", action="append", help="needed for a new project; repeatable"
    )
    _add_project_settings(command)


def _add_review_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    command.add_argument("--port", type=_parse_count, help="on loopback; default: a free one")


def _add_ui_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    command.add_argument("--port", type=_parse_count, default=3000, help="default 3000")
    command.add_argument("--watch", action="store_true", help="start the sensor and the schedule")


def _add_export_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    command.add_argument("--format", choices=EXPORT_FORMATS, required=True)
    command.add_argument(
        "--to", dest="destination", metavar="DIR", required=True, help="new or empty; or a URL"
    )
    command.add_argument(
        "--stage", default="dataset", help="for folders: an asset, such as merged_folders"
    )
    command.add_argument("--originals", action="store_true", help="for folders: photos, not crops")
    command.add_argument(
        "--min-faces", metavar="N", type=_parse_count, help="per identity; default 2, for folders 1"
    )
    command.add_argument("--max-faces", metavar="N", type=_parse_count, help="per identity")
    command.add_argument(
        "--validation", metavar="FRACTION", type=_parse_fraction, help="of identities to hold out"
    )
    command.add_argument(
        "--new-split", action="store_true", help="disregard the splits of earlier exports"
    )
    command.add_argument(
        "--crop-size", metavar="PX", type=_parse_count, default=112, help="default 112"
    )
    command.add_argument(
        "--margin", metavar="FRACTION", type=_parse_fraction, default=0.0, help="added on each side"
    )
    command.add_argument("--embeddings", action="store_true", help="for parquet: add embeddings")


def _add_search_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    command.add_argument("photo", metavar="PHOTO", type=Path, help="any image file")
    command.add_argument(
        "--top-k", metavar="N", type=_parse_count, default=5, help="identities per face; default 5"
    )


def _add_explain_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    command.add_argument("photo", metavar="PHOTO", help="its path, or its source in the manifest")


def _add_forget_arguments(command: argparse.ArgumentParser) -> None:
    _add_project_argument(command)
    target = command.add_mutually_exclusive_group(required=True)
    target.add_argument("--identity", metavar="ID")
    target.add_argument("--photo", metavar="PATH")
    command.add_argument(
        "--keep-template",
        action="store_true",
        help="store one embedding of the person, to keep their future photos out too",
    )


def _add_evaluate_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--models", metavar="NAME|DIR", required=True)
    _add_verification_arguments(command, is_required=True)
    command.add_argument(
        "--far",
        dest="false_accept_rates",
        metavar="FAR",
        type=_parse_fraction,
        action="extend",
        nargs="+",
        help="false accept rates; default 0.1 to 0.0001",
    )
    command.add_argument(
        "--roc", dest="roc_path", metavar="FILE.png", type=Path, help="plot the ROC curve"
    )


def _add_cluster_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("embeddings", metavar="EMBEDDINGS", type=Path, help=".npy, .parquet, .bin")
    command.add_argument("--out", dest="output_directory", metavar="DIR", type=Path, required=True)
    command.add_argument(
        "--width",
        "--dim",
        dest="embedding_dim",
        metavar="N",
        type=_parse_count,
        help="the dimension of a .bin file's embeddings",
    )
    command.add_argument("--column", help="of a Parquet file with several columns of lists")
    command.add_argument(
        "--labels",
        dest="true_labels",
        metavar="FILE",
        type=Path,
        help="true labels to score against: .npy, or text with one per line",
    )
    _add_set_argument(command)


def _add_project_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("project", metavar="PROJECT", type=Path)


def _add_project_settings(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--labels",
        metavar="folders|none|FILE",
        help="the names of directories, or a CSV, TSV, Parquet or text file of paths and labels",
    )
    command.add_argument(
        "--exclude",
        metavar="SOURCE",
        action="append",
        help="remove everyone who appears in this test set; repeatable. '' clears the list",
    )
    command.add_argument(
        "--aligned",
        action=argparse.BooleanOptionalAction,
        help="the photos are aligned 112 px crops: skip detection and keep their pixels",
    )
    command.add_argument(
        "--models",
        metavar="NAME|DIR",
        help="a directory of ONNX files, an insightface bundle (default buffalo_l; non-commercial "
        "research only), or opencv (YuNet and SFace; MIT and Apache-2.0 weights, whose "
        "training data have terms of their own)",
    )
    command.add_argument(
        "--rounds", metavar="N", type=_parse_count, help="at most; default 2. 1 trains nothing"
    )
    command.add_argument(
        "--retrain", action="store_true", help="train a new model, however little has changed"
    )
    command.add_argument(
        "--allow-removal",
        action="store_true",
        help="confirm that much of the dataset may be removed",
    )
    _add_verification_arguments(command, is_required=False)
    _add_set_argument(command)


def _add_verification_arguments(command: argparse.ArgumentParser, is_required: bool) -> None:
    command.add_argument(
        "--pairs",
        metavar="FILE",
        type=Path,
        required=is_required,
        help="a list of pairs (LFW, CALFW, CPLFW, IJB), a .bin, or a CFP split",
    )
    command.add_argument(
        "--images", metavar="DIR", type=Path, help="of a pairs.txt; default: its own directory"
    )


def _add_set_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--set",
        dest="settings",
        metavar="NAME=VALUE",
        type=_parse_assignment,
        action="append",
        help="change a setting, such as merge.threshold=0.55; may be repeated",
    )


def _add_output_arguments(command: argparse.ArgumentParser, has_report: bool) -> None:
    if has_report:
        command.add_argument(
            "--json", dest="as_json", action="store_true", help="print the result as JSON"
        )
    verbosity = command.add_mutually_exclusive_group()
    verbosity.add_argument(
        "-v", "--verbose", action="store_true", help="log every step, and an error's traceback"
    )
    verbosity.add_argument(
        "-q", "--quiet", action="store_true", help="log only warnings and errors; no progress"
    )


def _parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()


def _parse_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parse_fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a fraction from 0 to 1")

"""The exceptions that Face Assets raises. Each message names the cause and the remedy."""


class FaceAssetsError(Exception):
    """The base class of every error that the user can fix."""


class InputError(FaceAssetsError):
    """An argument or an input file is missing, malformed or over a limit."""


class SettingsError(InputError):
    """A setting has an unknown name or an invalid value."""


class ModelError(FaceAssetsError):
    """A model bundle cannot be found, downloaded, loaded or run on the selected device."""


class SetupError(FaceAssetsError):
    """The operating system, a package or a server that the operation needs is unavailable."""


class ExecutionError(FaceAssetsError):
    """A worker process ended unexpectedly, or the disk is full. The run can be resumed."""


class ProjectError(FaceAssetsError):
    """The project's state does not allow the operation."""


class DamagedFileError(ProjectError):
    """A file that the project wrote is missing or cannot be parsed."""


class OutdatedOutputError(ProjectError):
    """A stage's output is missing, or older than its inputs."""


class ProjectBusyError(ProjectError):
    """Another run holds the project's lock."""


class LargeRemovalError(ProjectError):
    """The run would remove much of the dataset, and `allow_removal` is not set."""


class EmptyDatasetError(ProjectError):
    """The run kept no face."""

"""The model error from which a run can recover."""

from face_assets.errors import ModelError


class UnsupportedOperatorError(ModelError):
    """A graph cannot be imported into torch. It cannot be retrained, but OpenVINO may run it."""

"""Facts about models that callers need without importing ONNX."""

CROP_SIZE = 112  # px, the height and width of an ArcFace-aligned crop

INSIGHTFACE_BUNDLE_NAMES = ("buffalo_l", "buffalo_m", "buffalo_s", "buffalo_sc", "antelopev2")
OPENCV_BUNDLE_NAME = "opencv"
BUNDLE_NAMES = (*INSIGHTFACE_BUNDLE_NAMES, OPENCV_BUNDLE_NAME)
CANVAS_PIXEL_COUNT = 1280**2  # the detector's largest batch, whatever the size of its images

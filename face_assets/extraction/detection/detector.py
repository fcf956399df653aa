"""SCRFD and YuNet: from a batch of images to boxes, landmarks and scores."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import onnx

from face_assets.extraction.detection.boxes import compute_areas, compute_intersections
from face_assets.models.backends.factory import create_backend
from face_assets.models.devices import uses_torch_backend
from face_assets.models.model_file import ModelFile
from face_assets.models.onnx_graphs import is_yunet
from face_assets.utils.arrays import FloatArray, IntArray, PixelArray

MIN_SCORE = 0.35
NMS_IOU_THRESHOLD = 0.4  # boxes with a greater intersection over union show one face
MIN_VOTING_IOU = 0.6  # with a face's best anchor, for an anchor to enter the weighted mean
IMAGE_OFFSET = 10_000  # px between images in NMS: further than any box extends

STRIDES = (8, 16, 32, 64, 128)  # px between the anchors of each feature level
YUNET_LEVEL_COUNT = 3
SCRFD_OUTPUTS_PER_LEVEL = 3
POINT_COUNT = 7  # two box corners, then five landmarks
MAX_CPU_BATCH_PIXELS = 20 * 128**2  # a larger batch overflows a CPU's cache

BatchShape = tuple[int, ...]  # image_count, height, width


class Detections(NamedTuple):
    """Each array has one row a detection. Coordinates are in pixels of the detector's input."""

    image_indices: IntArray
    scores: FloatArray
    points: FloatArray  # (detection_count, POINT_COUNT, 2)


class Detector:
    """A face detector that any thread may call. Pickled, it calls its parent process's backend."""

    def __init__(self, model_file: ModelFile, precision: str = "auto") -> None:
        model = model_file.load_model()
        make_batch_axis_first(model.graph)
        if is_yunet(model.graph):
            self._decode_outputs = _decode_yunet_outputs
            self._backend = create_backend(model, mean=0.0, std=1.0, bgr=True, precision=precision)
        else:
            self._decode_outputs = _decode_scrfd_outputs
            self._backend = create_backend(model, mean=127.5, std=128.0, precision=precision)

    def detect_faces(self, images: PixelArray) -> Detections:
        """Return the faces in `images`, shape (image_count, height, width, 3), each on its own.

        The cells of a canvas come as a batch. In one image, each would shift the others' landmarks.
        """
        anchor_parts = []
        for rows in _split_into_batches(*images.shape[:3]):
            batch = images[rows]
            raw_outputs = self._backend.run_inference(batch)
            outputs = [output.reshape(-1, output.shape[-1]) for output in raw_outputs]
            for image_indices, scores, points in self._decode_outputs(outputs, batch.shape[:3]):
                anchor_parts.append(Detections(rows.start + image_indices, scores, points))
        anchors = Detections(*map(np.concatenate, zip(*anchor_parts, strict=True)))
        return _apply_weighted_nms(anchors)


def make_batch_axis_first(graph: onnx.GraphProto) -> None:
    """Order the outputs by image. SCRFD's usual export interleaves the anchors of a batch."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name == "perm" and attribute.ints == [2, 3, 0, 1]:
                attribute.ints[:] = [0, 2, 3, 1]


def _split_into_batches(image_count: int, height: int, width: int) -> list[slice]:
    """OpenVINO compiles each new shape, so images that fill no batch are run one at a time."""
    if uses_torch_backend():
        return [slice(0, image_count)]
    batch_size = max(1, MAX_CPU_BATCH_PIXELS // (height * width))
    batched_count = image_count - image_count % batch_size
    batches = [slice(start, start + batch_size) for start in range(0, batched_count, batch_size)]
    return batches + [slice(index, index + 1) for index in range(batched_count, image_count)]


def _decode_scrfd_outputs(outputs: list[FloatArray], shape: BatchShape) -> Iterator[Detections]:
    """Yield each level's anchors. A box is given by its sides' distances from the anchor."""
    level_count = len(outputs) // SCRFD_OUTPUTS_PER_LEVEL
    for level, stride in enumerate(STRIDES[:level_count]):
        scores, distances, landmarks = outputs[level::level_count]
        rows, image_indices, grid_points = _select_anchors(scores, shape, stride)
        corners = distances[rows] * [-1, -1, 1, 1]
        offsets = np.hstack([corners, landmarks[rows]]).reshape(-1, POINT_COUNT, 2)
        yield Detections(image_indices, scores[rows, 0], (grid_points + offsets) * stride)


def _decode_yunet_outputs(outputs: list[FloatArray], shape: BatchShape) -> Iterator[Detections]:
    """Yield each level's anchors. A box is given by its center and the logarithm of its size."""
    for level, stride in enumerate(STRIDES[:YUNET_LEVEL_COUNT]):
        class_scores, object_scores, boxes, landmarks = outputs[level::YUNET_LEVEL_COUNT]
        # YuNet's own score is the square root of this product. The product has SCRFD's scale.
        scores = class_scores.clip(0, 1) * object_scores.clip(0, 1)
        rows, image_indices, grid_points = _select_anchors(scores, shape, stride)
        centers = boxes[rows, :2]
        half_sizes = np.exp(boxes[rows, 2:]) / 2
        corners = np.hstack([centers - half_sizes, centers + half_sizes])
        offsets = np.hstack([corners, landmarks[rows]]).reshape(-1, POINT_COUNT, 2)
        yield Detections(image_indices, scores[rows, 0], (grid_points + offsets) * stride)


def _select_anchors(
    scores: FloatArray, shape: BatchShape, stride: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the rows that reach `MIN_SCORE`, their images, and their (x, y) in units of `stride`.

    The last array has shape (anchor_count, 1, 2).
    """
    image_count, height, width = shape
    grid = scores.reshape(image_count, math.ceil(height / stride), math.ceil(width / stride), -1)
    rows = np.flatnonzero(grid >= MIN_SCORE)
    image_indices, grid_rows, grid_columns, _ = np.unravel_index(rows, grid.shape)
    grid_points = np.stack([grid_columns, grid_rows], -1, dtype=float)
    return rows, image_indices, grid_points[:, None]


def _apply_weighted_nms(anchors: Detections) -> Detections:
    """Return one detection a face: the mean of its anchors, weighted by their squared scores.

    The mean varies less than the best anchor does.
    """
    boxes = anchors.points[:, :2].reshape(-1, 4) + IMAGE_OFFSET * anchors.image_indices[:, None]
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])  # x, y, width, height
    best_rows = np.array(
        cv2.dnn.NMSBoxes(rectangles.tolist(), anchors.scores.tolist(), 0, NMS_IOU_THRESHOLD), int
    )
    areas = compute_areas(boxes)
    intersections = compute_intersections(boxes[best_rows], boxes)
    unions = areas[best_rows, None] + areas - intersections
    is_voting = intersections >= MIN_VOTING_IOU * unions
    weights = is_voting * anchors.scores.astype(float) ** 2  # float32 sums vary with the batch
    weighted_sums = weights @ anchors.points.reshape(-1, 2 * POINT_COUNT)
    mean_points = (weighted_sums / weights.sum(1, keepdims=True)).reshape(-1, POINT_COUNT, 2)
    return Detections(anchors.image_indices[best_rows], anchors.scores[best_rows], mean_points)

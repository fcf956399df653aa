"""The GPU peer: a plain PyTorch loop that decodes, detects, warps and embeds, and stores nothing.

usage: gpu_peer.py PHOTOS BUNDLE        (an SCRFD bundle, and square photos of one size)

It is tuned for such photos: a 128 px detector input, one face per photo, float16, channels last,
pinned memory, and the warp on the GPU. Its start-up and first batches are not timed.
"""

import sys
import time
from pathlib import Path

import cv2
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from face_assets.extraction.alignment import LANDMARK_TEMPLATE
from face_assets.extraction.detection.detector import make_batch_axis_first
from face_assets.models.bundles import open_bundle
from face_assets.models.constants import CROP_SIZE
from face_assets.models.onnx_graphs import infer_pixel_normalization
from face_assets.models.onnx_module import OnnxModule
from face_assets.utils.threads import get_core_count

BATCH_SIZE = 256
WARMUP_BATCH_COUNT = 40
DETECTOR_INPUT_SIZE = 128  # px
ANCHOR_STRIDES = (8, 16, 32)  # px, of SCRFD's three feature maps
ANCHORS_PER_POSITION = 2


class PhotoDataset(Dataset):
    def __init__(self, photos_directory):
        self.paths = sorted(photos_directory.rglob("*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return torch.from_numpy(cv2.imread(self.paths[index], cv2.IMREAD_COLOR_RGB))


def build_anchors(device):
    """Return the positions, shape (anchor_count, 1, 2), and strides, shape (anchor_count, 1, 1)."""
    positions = []
    strides = []
    for stride in ANCHOR_STRIDES:
        coordinates = torch.arange(0, DETECTOR_INPUT_SIZE, stride)
        grid = torch.cartesian_prod(coordinates, coordinates).flip(1)
        level_positions = grid.repeat_interleave(ANCHORS_PER_POSITION, 0)
        positions.append(level_positions)
        strides.append(torch.full((len(level_positions), 1, 1), stride))
    return torch.cat(positions)[:, None].to(device), torch.cat(strides).to(device)


def convert_to_grid_coordinates(points, image_size):
    """Return pixel positions, shape (..., 2), as complex numbers in grid_sample's range of ±1."""
    return torch.view_as_complex(points * 2 / image_size - 1)


def detect_landmarks(detector, photos, anchor_positions, anchor_strides):
    """Return the landmarks of each photo's best anchor in grid coordinates, shape (batch, 5)."""
    thumbnails = functional.interpolate(photos, DETECTOR_INPUT_SIZE, mode="bilinear")
    with torch.autocast(photos.device.type):
        outputs = detector((thumbnails - 127.5) / 128)
    scores = torch.cat([output.view(BATCH_SIZE, -1) for output in outputs[:3]], 1)
    offsets = torch.cat([output.view(BATCH_SIZE, -1, 5, 2) for output in outputs[6:]], 1)
    best_anchors = scores.argmax(1)
    best_offsets = offsets[torch.arange(BATCH_SIZE, device=photos.device), best_anchors].float()
    landmarks = anchor_positions[best_anchors] + best_offsets * anchor_strides[best_anchors]
    return convert_to_grid_coordinates(landmarks, DETECTOR_INPUT_SIZE)


def warp_faces(photos, landmarks, template):
    """Crop by the least-squares similarity transform from `template` to `landmarks`."""
    centered_template = template - template.mean()
    factors = (landmarks * centered_template.conj()).sum(1) / centered_template.abs().square().sum()
    translations = landmarks.mean(1) - factors * template.mean()
    columns = torch.stack([factors, factors * 1j, translations], 1)
    transforms = torch.stack([columns.real, columns.imag], 1)
    crops_shape = [len(photos), 3, CROP_SIZE, CROP_SIZE]
    grid = functional.affine_grid(transforms, crops_shape, align_corners=False)
    return functional.grid_sample(photos, grid, align_corners=False)


@torch.inference_mode()
def measure_peer_rate(photos_directory, bundle_directory):
    """Return the number of photos per second."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    bundle = open_bundle(bundle_directory)
    detector_model = bundle.detector.load_model()
    make_batch_axis_first(detector_model.graph)
    detector = OnnxModule(detector_model).to(device, memory_format=torch.channels_last)
    recogniser_model = bundle.recogniser.load_model()
    normalization = infer_pixel_normalization(recogniser_model.graph)
    recogniser = OnnxModule(recogniser_model).to(device, memory_format=torch.channels_last)
    anchors = build_anchors(device)
    template_points = torch.tensor(LANDMARK_TEMPLATE, dtype=torch.float32, device=device)
    template = convert_to_grid_coordinates(template_points, CROP_SIZE)
    loader = DataLoader(
        PhotoDataset(photos_directory),
        BATCH_SIZE,
        num_workers=get_core_count(),
        pin_memory=device == "cuda",
        drop_last=True,
        multiprocessing_context="fork",
    )
    if len(loader) < 2:
        sys.exit(f"{photos_directory} needs at least {2 * BATCH_SIZE} .jpg files.")

    warmup_batch_count = min(WARMUP_BATCH_COUNT, len(loader) // 2)
    embeddings = []
    for batch_index, batch in enumerate(loader):
        if batch_index == warmup_batch_count:
            torch.cat(embeddings).cpu()  # synchronizes with the device
            start_time = time.perf_counter()
        photos = batch.to(device, non_blocking=True).permute(0, 3, 1, 2).float()
        crops = warp_faces(photos, detect_landmarks(detector, photos, *anchors), template)
        with torch.autocast(device):
            embeddings.append(recogniser((crops - normalization.mean) / normalization.std)[0])
    torch.cat(embeddings).cpu()
    timed_photo_count = (len(loader) - warmup_batch_count) * BATCH_SIZE
    return timed_photo_count / (time.perf_counter() - start_time)


if __name__ == "__main__":
    print(measure_peer_rate(*map(Path, sys.argv[1:])))

"""Video files, written with PyAV's encoders."""

import av
from PIL import Image

from face_assets_tests.support.photos import load_face

FRAME_SIZE = (288, 160)


def write_video(path, images, rate=10, codec="libx264", configure_stream=None, **container_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate)
        stream.cctx.width, stream.cctx.height = images[0].size
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.bit_rate = 2_000_000
        stream.cctx.gop_size = 2 * rate
        if codec == "libx264":
            stream.cctx.options = {"preset": "veryfast", "crf": "18"}
        if configure_stream:
            configure_stream(stream)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))
    return path


def film_people(people, numbers, frames_per_photo=10, background="gray"):
    """Return the frames of one shot, in which each person moves and changes pose."""
    images = []
    for number in numbers:
        faces = [load_face(person, number) for person in people]
        for _ in range(frames_per_photo):
            image = Image.new("RGB", FRAME_SIZE, background)
            shift = len(images) % 13
            for index, face in enumerate(faces):
                image.paste(face, (30 + 130 * index + shift, 24))
            images.append(image)
    return images

"""Photo collections made from the ORL faces."""

from PIL import Image

from face_assets_tests.support.material import fetch_orl_photos


def load_face(person, number=1):
    return Image.open(fetch_orl_photos() / f"s{person}" / f"{number}.pgm").convert("RGB")


def save_people(directory, people, numbers=range(1, 5)):
    """Write s<person>/<number>.png for each person and number, and return `directory`."""
    for person in people:
        (directory / f"s{person}").mkdir(parents=True, exist_ok=True)
        for number in numbers:
            load_face(person, number).save(directory / f"s{person}" / f"{number}.png")
    return directory


def save_group_photo(path, people, size_step=9):
    """Write two rows of faces, each `size_step` px wider than the one before."""
    photo = Image.new("RGB", (1000, 520), "darkgreen")
    for index, person in enumerate(people):
        width = 110 + size_step * index
        position = (100 + 220 * (index % 4), 20 + 250 * (index // 4))
        photo.paste(load_face(person).resize((width, width * 112 // 92)), position)
    photo.save(path)

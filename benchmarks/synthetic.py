"""Synthetic embeddings, with constants fitted to SFace on LFW, CFP, Pins and AFDB together."""

import numpy as np

EMBEDDINGS_FILE_NAME = "embeddings.npy"
LABELS_FILE_NAME = "labels.npy"
BLOCK_ROW_COUNT = 65_536

# The number of faces per person follows a truncated power law.
FACE_COUNT_EXPONENT = 1.9
MAX_FACES_PER_PERSON = 250
# The cosine between two people's faces.
IMPOSTOR_MEAN_COSINE = 0.056
IMPOSTOR_COSINE_STD = 0.092
# The cosine between one person's faces.
GENUINE_MEAN_COSINE = 0.57
GENUINE_STD_BETWEEN_PEOPLE = 0.07
GENUINE_STD_BETWEEN_FACES = 0.11


def sample_labels(face_count, rng):
    sizes = np.arange(1, MAX_FACES_PER_PERSON + 1)
    weights = sizes**-FACE_COUNT_EXPONENT
    person_sizes = rng.choice(sizes, face_count, p=weights / weights.sum())
    labels = np.repeat(np.arange(face_count), person_sizes)
    return rng.permutation(labels[:face_count])


def sample_mixing_matrix(embedding_dim, rng):
    """Return a square matrix that gives random directions a cosine std of IMPOSTOR_COSINE_STD.

    That std is the L2 norm of the variance spectrum, so the spectrum's decay rate is fitted to it.
    """
    decay_rates = np.linspace(0, 0.05, 500)
    spectra = np.exp(-np.outer(decay_rates, np.arange(embedding_dim)))
    spectra /= spectra.sum(axis=1, keepdims=True)
    std_errors = abs(np.linalg.norm(spectra, axis=1) - IMPOSTOR_COSINE_STD)
    spectrum = spectra[std_errors.argmin()]
    basis, _ = np.linalg.qr(rng.standard_normal((embedding_dim, embedding_dim)))
    return (np.sqrt(spectrum)[:, None] * basis).astype(np.float32)


def write_synthetic_embeddings(output_directory, face_count, embedding_dim, seed=0):
    """Write the embeddings and their true labels, in random order, and return both paths."""
    rng = np.random.default_rng(seed)
    labels = sample_labels(face_count, rng)
    mixing_matrix = sample_mixing_matrix(embedding_dim, rng)

    def sample_directions(count):
        directions = rng.standard_normal((count, embedding_dim), np.float32) @ mixing_matrix
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    centers = sample_directions(labels.max() + 1)
    common_offset = IMPOSTOR_MEAN_COSINE**0.5 * sample_directions(1)
    person_cosines = rng.normal(GENUINE_MEAN_COSINE, GENUINE_STD_BETWEEN_PEOPLE, len(centers))

    output_directory.mkdir(parents=True, exist_ok=True)
    embeddings_path = output_directory / EMBEDDINGS_FILE_NAME
    labels_path = output_directory / LABELS_FILE_NAME
    np.save(labels_path, labels)
    shape = (face_count, embedding_dim)
    embeddings = np.lib.format.open_memmap(embeddings_path, "w+", np.float32, shape)
    for start in range(0, face_count, BLOCK_ROW_COUNT):
        rows = slice(start, start + BLOCK_ROW_COUNT)
        block_labels = labels[rows]
        cosines = rng.normal(person_cosines[block_labels], GENUINE_STD_BETWEEN_FACES)
        cosines = cosines.clip(0.1, 0.9)[:, None].astype(np.float32)
        noise = sample_directions(len(block_labels))
        block = np.sqrt(cosines) * centers[block_labels] + np.sqrt(1 - cosines) * noise
        embeddings[rows] = (1 - IMPOSTOR_MEAN_COSINE) ** 0.5 * block + common_offset
    embeddings.flush()
    return embeddings_path, labels_path

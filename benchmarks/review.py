"""How many errors simulated answers remove, with ranked and with random questions.

usage: review.py TASK PROJECT [--answers 100] [--seeds 3] [--count-skips]

PROJECT is TASK's cleaned project, without corrections. The script leaves it so. An error is a photo
that is not in its person's identity, where each person has one identity and each identity one
person. The simulated user sees only the faces that a question shows, and chooses the first
candidate whose most frequent person is the subject's. A question about a face that has no truth,
such as a bystander, has no simulated answer: it is skipped, and counts only with --count-skips. A
random question is about any identity or face, with the same candidates as a ranked one.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import polars as pl
from polars import col
from tasks import read_truth

from face_assets.operations.review import question_queue, subjects
from face_assets.operations.review.session import ReviewSession


def read_people(task, manifest):
    """Return the person of each photo's central face, and the original of each duplicate."""
    offset = (col("x1") + col("x2") - col("photo_width")) ** 2
    offset += (col("y1") + col("y2") - col("photo_height")) ** 2
    faces = manifest.drop_nulls("face_id").sort(offset).unique("source", keep="first")
    faces = faces.join(read_truth(task).drop_nulls(), "source")
    originals = faces.select("face_id", pl.coalesce("duplicate_of", "face_id").alias("original"))
    return dict(faces["face_id", "person"].rows()), dict(originals.rows())


def score_session(session, people, originals):
    identities = {}
    while page := session.list_faces(sort="file", offset=len(identities), limit=5000)["items"]:
        identities |= {face["id"]: face["identity"] for face in page}
    pairs = Counter((identities[originals[face]] or (face,), people[face]) for face in people)
    identity_sizes, person_sizes = Counter(), Counter()
    matched, correct_count = set(), 0
    for (identity, person), count in sorted(pairs.items(), key=lambda item: -item[1]):
        identity_sizes[identity] += count
        person_sizes[person] += count
        is_kept = isinstance(identity, str)
        if is_kept and matched.isdisjoint({("identity", identity), ("person", person)}):
            matched |= {("identity", identity), ("person", person)}
            correct_count += count
    precision = sum(n * n / identity_sizes[identity] for (identity, _), n in pairs.items())
    recall = sum(n * n / person_sizes[person] for (_, person), n in pairs.items())
    return len(people) - correct_count, 2 / (len(people) / precision + len(people) / recall)


def find_main_person(group, people):
    counts = Counter(people.get(face["id"]) for face in group["faces"])
    return counts.most_common(1)[0][0]


def answer_questions(session, people, answer_count, rng, count_skips):
    """Return the number of answers of each kind and outcome."""
    outcomes = Counter()
    remaining_count = answer_count
    while remaining_count:
        result = session.get_question()
        if rng and result["open_count"]:
            result = session.get_question(rng.randrange(result["open_count"]))
        if not (question := result["question"]):
            break
        person = find_main_person(question["subject"], people)
        candidates = [find_main_person(group, people) for group in question["candidates"]]
        if person is None:
            session.skip_question(question["id"])
            outcomes[f"{question['kind']}: skipped"] += 1
            remaining_count -= count_skips
            continue
        remaining_count -= 1
        choice = candidates.index(person) if person in candidates else None
        edit = session.answer_question(question["id"], choice)
        outcomes[f"{question['kind']}: {'none' if choice is None else choice + 1}"] += 1
        outcomes["candidates shown"] += len(candidates)
        outcomes["similar faces"] += edit["similar_count"]
    return dict(sorted(outcomes.items()))


def simulate_review(task, project, answer_count, seed, count_skips=False):
    people, originals = read_people(task, pl.read_parquet(project / "dataset/manifest.parquet"))
    if seed is not None:  # the ranked order has run already
        question_queue.MIN_EXPECTED_CORRECTIONS = 1e-300  # excludes only those without a candidate
        subjects.MAX_SUBJECTS_PER_KIND = 10**9
    session = ReviewSession(project)
    session.wait_for_questions()
    if problem := session.get_question()["problem"]:
        raise SystemExit(problem)
    errors_before, f_before = score_session(session, people, originals)
    rng = None if seed is None else random.Random(seed)
    try:
        outcomes = answer_questions(session, people, answer_count, rng, count_skips)
        errors_after, f_after = score_session(session, people, originals)
    finally:
        (project / "corrections.csv").unlink(missing_ok=True)
    return {
        "order": "ranked" if seed is None else f"random {seed}",
        "errors": [errors_before, errors_after],
        "removed": round(1 - errors_after / max(errors_before, 1), 3),
        "bcubed_f": [round(f_before, 4), round(f_after, 4)],
        "answers": outcomes,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("project", type=Path)
    parser.add_argument("--answers", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--count-skips", action="store_true")
    options = parser.parse_args()
    if (options.project / "corrections.csv").exists():
        parser.error("PROJECT has corrections already")
    for seed in (None, *range(options.seeds)):
        arguments = (options.task, options.project, options.answers, seed, options.count_skips)
        print(json.dumps(simulate_review(*arguments)))

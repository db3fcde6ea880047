import pytest

from PolypCADLib.results.crads import suggest_category
from PolypCADLib.results.folder import write_result
from PolypCADLib.results.review import ACCEPTED, REJECTED
from PolypCADLib.results.reviewing import Reviewing
from Testing.results import made_up


def polyps(*sizes_mm):
    return [made_up.finding(30 + 60 * index, size, lesion=index + 1) for index, size in enumerate(sizes_mm)]


@pytest.mark.parametrize(
    ("sizes_mm", "code"),
    [
        ((), "C1"),
        ((5.4, 5.4, 5.4), "C1"),
        ((5.5,), "C2a"),
        ((9.4, 6, 5), "C2a"),
        ((9.5,), "C3"),
        ((6, 6, 6), "C3"),
        ((29.4,), "C3"),
        ((29.5, 6), "C4"),
    ],
)
def test_lesions_seen_twice_are_rounded_and_counted_once(sizes_mm, code):
    category = suggest_category(made_up.study(polyps(*sizes_mm), polyps(*sizes_mm)))
    assert (category.code, category.reviewed, category.extracolonic) == (code, False, "not assessed")


@pytest.mark.parametrize(("sizes_mm", "code"), [((), "C0"), ((7,), "C0"), ((12,), "C3")])
def test_a_segment_unseen_in_every_position_is_always_stated(sizes_mm, code):
    study = made_up.study(polyps(*sizes_mm), [], anatomy=made_up.anatomy(unexamined={"sigmoid": 0.45}))
    category = suggest_category(study)
    assert category.code == code
    assert "sigmoid" in (category.reason if code == "C0" else category.limitations[0])
    study.scans[1].anatomy = made_up.anatomy(unexamined={"cecum": 1.0})
    assert suggest_category(study).code != "C0"


def test_the_category_follows_the_review(tmp_path):
    study = made_up.study(polyps(12, 7, 11), anatomy=made_up.anatomy(narrowings=[made_up.narrowing(200)]))
    write_result(study, tmp_path)
    work = Reviewing(tmp_path, study, "A")
    lipoma, small, fold = work.lesions()

    def now():
        category = suggest_category(study, work.review)
        return category.code, category.reviewed, " ".join(category.limitations)

    assert "not yet inspected: 1" in now()[2]
    work.clear(0, made_up.narrowing(200))
    work.decide(lipoma.sightings, REJECTED, "lipoma")
    assert now() == ("C3", False, "")
    work.decide(small.sightings, ACCEPTED)
    assert now() == ("C2a", True, "Marked lesions not yet reviewed: 1: if they are real, the category is C3.")
    work.decide(fold.sightings, REJECTED, "fold")
    assert now() == ("C2a", True, "")
    work.measure(small.sightings[0], (0, 0, 0), (0, 0, 5))
    assert now() == ("C1", True, "")
    work.relabel(small.sightings, "shape", "mass")
    assert now() == ("C4", True, "")

    work.set(category="C2b", category_note="diverticular", extracolonic="E3")
    category = suggest_category(study, work.review)
    assert (category.code, category.suggested_code, category.overridden, category.extracolonic) == (
        "C2b",
        "C4",
        True,
        "E3",
    )
    assert "diverticular" in category.reason

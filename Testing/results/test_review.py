import json
import math
import os
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.results import reviewing
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.folder import read_result, write_result
from PolypCADLib.results.lesions import lesions_of, narrowings_of, select_decision_targets
from PolypCADLib.results.reads import cases_in_order, reads_of, unread
from PolypCADLib.results.records import to_plain
from PolypCADLib.results.remeasuring import with_outline
from PolypCADLib.results.review import ACCEPTED, REJECTED, UNREVIEWED, read_review, review_to_json
from PolypCADLib.results.reviewed_truth import truth_of
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.results.truth import read_truth, write_truth
from PolypCADLib.scans.volume import Grid, Volume
from Testing.results import made_up
from Testing.results.made_up import finding

CT = Volume(np.full(made_up.GRID.shape, 55, np.int16), made_up.GRID)


def two_positions():
    supine = [finding(70, 8.0, 0.9, 1), finding(120, 12.0, 0.8, 2), finding(220, 7.0, 0.2, 3)]
    return made_up.study(
        supine, [finding(75, 9.0, 0.7, 1)], anatomy=made_up.anatomy(narrowings=[made_up.narrowing(160)])
    )


def start(folder, study=None, reader="Reader A", mode="review"):
    study = study or two_positions()
    write_result(study, folder)
    return Reviewing(folder, study, reader, mode)


def told(lesions):
    return sorted((each.segment, each.status, round(each.size_mm), len(each.sightings)) for each in lesions)


@pytest.fixture
def work(tmp_path):
    return start(tmp_path)


def test_without_a_review_the_marked_lesions_are_listed_once():
    assert told(lesions_of(two_positions())) == [("descending", UNREVIEWED, 12, 1), ("sigmoid", UNREVIEWED, 9, 2)]
    assert [each.number for each in lesions_of(two_positions(), threshold=0.1)] == [1, 2, 3]


def test_every_edit_is_on_the_disk_and_can_be_undone(work, tmp_path):
    def first():
        return work.lesions()[0]

    edits = [
        lambda: work.decide(first().sightings, ACCEPTED),
        lambda: work.annotate(first().sightings, comment="=1+1 <b>é"),
        lambda: work.measure(first().sightings[0], (0, 0, 0), (0, 0, 6)),
        lambda: work.relabel(first().sightings, "segment", "rectum"),
        lambda: work.outline(first().sightings[1], made_up.ball((10, 0, 75), 14), CT),
        lambda: work.unlink(first(), first().sightings[1]),
        lambda: work.link(*work.lesions()[:2]),
        lambda: work.add(1, finding(270, 15.0)),
        lambda: work.clear(0, made_up.narrowing(160)),
        lambda: work.correct(0, packed_mask=to_plain(made_up.ball((0, 0, 9), 9)), landmarks=Landmarks((1.0, 2.0, 3.0))),
        lambda: work.set(category="C2b", threshold=0.3),
    ]

    def content(review):
        return review_to_json(replace(review, seconds=0.0, saved="", scans=(), corners_lps_mm={}))

    states = [content(work.review)]
    for edit in edits:
        edit()
        assert json.loads(content(read_review(tmp_path))) == json.loads(content(work.review)) != json.loads(states[-1])
        states.append(content(read_review(tmp_path)))
    for state in reversed(states[:-1]):
        work.undo()
        assert content(read_review(tmp_path)) == state
    assert not work.can_undo


def test_a_review_holds_through_a_run_that_renumbers_resizes_unpairs_and_misses(work, tmp_path):
    paired, fold = work.lesions()
    work.decide(paired.sightings, ACCEPTED)
    work.decide(fold.sightings, REJECTED, "fold")
    work.add(0, finding(270, 15.0))
    work.clear(0, made_up.narrowing(160))
    before = told(work.lesions())

    supine = [finding(121, 11.0, 0.99, 1), finding(71, 10.4, 0.3, 2), finding(20, 6.0, 0.6, 3)]
    anatomy = made_up.anatomy(narrowings=[made_up.narrowing(163), made_up.narrowing(260)])
    study = made_up.study(supine, [], anatomy=anatomy, model_hash="model-b")
    study.scans.reverse()
    again = start(tmp_path, study, " reader a")
    assert told(again.lesions()) == sorted([*before, ("rectum", UNREVIEWED, 6, 1)])
    assert [
        (index, each.distance_from_anus_mm) for index, each, done in narrowings_of(study, again.review) if done
    ] == [(1, 163)]
    again.set(threshold=1.0)
    assert told(again.lesions()) == before


def test_a_threshold_is_kept_only_for_the_model_that_it_was_set_on(work, tmp_path):
    work.set(threshold=0.95)
    assert start(tmp_path).review.threshold == 0.95
    assert start(tmp_path, replace(work.study, model_hash="model-b")).review.threshold is None


def test_a_review_is_not_laid_over_a_scan_that_has_been_moved(work, tmp_path):
    work.decide(work.lesions()[0].sightings, ACCEPTED)
    moved = replace(made_up.GRID, origin_lps_mm=made_up.GRID.origin_lps_mm + 50)
    with pytest.raises(Refusal, match="lay elsewhere"):
        start(tmp_path, made_up.study([], grid=moved))
    assert start(tmp_path).lesions()[0].status == ACCEPTED


def test_a_rejection_does_not_hide_a_mass_or_a_neighbour(work):
    work.decide(work.lesions()[1].sightings, REJECTED, "fold")
    study = made_up.study([finding(120, 32.0, lesion=1), finding(129, 12.0, lesion=2)], [])
    assert [each.status for each in lesions_of(study, work.review)] == [UNREVIEWED, UNREVIEWED, REJECTED]


def test_segments_follow_a_corrected_colon_unless_the_reader_set_them(work):
    work.decide(work.lesions()[0].sightings, ACCEPTED)
    work.relabel(work.lesions()[1].sightings, "segment", "transverse")
    study = made_up.study([], [])
    for scan in study.scans:
        scan.anatomy.centreline.segment[:] = 0
    assert [each.segment for each in lesions_of(study, work.review)] == ["rectum", "transverse"]


def test_one_sighting_can_be_rejected_and_the_ruler_outranks_the_detector(work):
    supine, prone = work.lesions()[0].sightings
    work.decide([prone], REJECTED, "tagged stool")
    assert told(work.lesions()[:1]) == [("sigmoid", UNREVIEWED, 8, 2)]
    work.decide([supine, prone], ACCEPTED)
    work.measure(supine, (0, 0, 0), (0, 3, 4))
    assert told(work.lesions()[:1]) == [("sigmoid", ACCEPTED, 5, 2)]
    with pytest.raises(Refusal, match="reason"):
        work.decide([prone], REJECTED)


def test_unlinking_and_linking_change_the_count(work):
    work.unlink(work.lesions()[0], work.lesions()[0].sightings[1])
    assert [(each.number, len(each.sightings)) for each in work.lesions()] == [(1, 1), (2, 1), (4, 1)]
    work.link(*work.lesions()[1:])
    assert [(each.number, len(each.sightings)) for each in work.lesions()] == [(1, 1), (2, 2)]


def test_clicking_a_lesion_again_makes_no_second_one(work):
    assert work.add(0, finding(221, 7.5)).number == work.add(0, finding(220, 7.0)).number == 3
    work.decide(work.lesions()[0].sightings[:1], ACCEPTED)
    assert len(work.add(1, finding(76, 9.0)).sightings) == 2
    assert len(work.lesions()) == 3


@pytest.mark.parametrize("seed", range(8))
def test_an_edited_outline_is_measured_within_half_a_millimetre(seed):
    random = np.random.default_rng(seed)
    grid = Grid((60, 60, 60), random.uniform(0.6, 1.0, 3), np.zeros(3))
    size_mm, center = random.uniform(6, 25), random.uniform(16, 18, 3)
    edited = with_outline(finding(70), made_up.ball(center, size_mm, grid), Volume(np.full(grid.shape, 55), grid))
    assert edited.size_mm == pytest.approx(size_mm, abs=0.5) == math.dist(*edited.diameter_ends_lps_mm)
    assert edited.volume_mm3 == pytest.approx(math.pi / 6 * size_mm**3, rel=0.1)
    assert (edited.center_lps_mm, edited.mean_hu) == (pytest.approx(center, abs=0.3), 55)


def test_an_edit_that_cannot_be_saved_does_not_happen(work, tmp_path, monkeypatch):
    work.set(category="C1")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(Refusal, match="No space"):
        work.set(category="C4")
    assert work.review.category == read_review(tmp_path).category == "C1"


def test_two_windows_of_one_reader_lose_nothing(work, tmp_path):
    other = Reviewing(tmp_path, work.study, "Reader A")
    paired, fold = work.lesions()
    work.decide(paired.sightings, ACCEPTED)
    other.decide(fold.sightings, REJECTED, "fold")
    work.undo()
    assert [each.status for each in lesions_of(work.study, read_review(tmp_path))] == [ACCEPTED, REJECTED]


def test_readers_and_patients_are_kept_apart(work, tmp_path):
    work.set(category="C4")
    Reviewing(tmp_path, work.study, "Onlooker").set(threshold=0.1)
    assert read_review(tmp_path).reader == "Reader A"
    Reviewing(tmp_path, work.study, "../Reader B").set(category="C1")
    assert [read_review(tmp_path, name).category for name in ("Reader A", "../Reader B")] == ["C4", "C1"]
    for name, message in ((None, "Several readers"), ("Reader C", "has not reviewed")):
        with pytest.raises(Refusal, match=message):
            read_review(tmp_path, name)

    someone_else = start(tmp_path, replace(work.study, scans=[made_up.scan(checksum="another-patient")]))
    assert read_review(tmp_path) is None
    someone_else.set(category="C0")
    assert start(tmp_path).review.category == "C4"


@pytest.mark.parametrize(("content", "message"), [(b'{"format": 1, "rea', "damaged"), (b'{"format": 2}', "newer")])
def test_a_damaged_or_newer_review_is_refused_and_left_alone(work, tmp_path, content, message):
    work.set(category="C1")
    work.path.write_bytes(content)
    for use in (lambda: read_review(tmp_path), lambda: work.set(category="C4")):
        with pytest.raises(Refusal, match=message):
            use()
    assert work.path.read_bytes() == content


def test_a_scenes_copy_fills_a_gap_but_never_turns_back_the_folder(work, tmp_path):
    work.set(category="C1")
    copy = work.review
    work.set(category="C3")
    work.restore(copy)
    assert read_review(tmp_path).category == "C3"
    start(tmp_path / "elsewhere").restore(copy)
    assert read_review(tmp_path / "elsewhere").category == "C1"


def test_a_second_reader_read_is_blind_then_aided_then_closed(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(reviewing, "time", clock)
    work = start(tmp_path, mode="second-reader")
    assert work.lesions() == narrowings_of(work.study, work.review) == []
    own = work.add(0, finding(120, 12.0, 0.8, 2))
    assert (own.number, own.probability, own.sightings[0].finding.evidence) == (1, 0, {})
    for missing, give in (
        ("lesion 1", lambda: work.annotate(own.sightings, confidence=60)),
        ("patient", lambda: work.set(patient_confidence=50)),
    ):
        with pytest.raises(Refusal, match=missing):
            work.finish()
        give()
    clock.monotonic = lambda: 100
    work.finish()
    work.run_clock(False)
    clock.monotonic = lambda: 5000
    work.run_clock(True)
    clock.monotonic = lambda: 5060
    assert not work.can_undo
    assert [each.status for each in work.lesions()] == [UNREVIEWED, ACCEPTED]
    work.annotate(work.lesions()[0].sightings, status=ACCEPTED, confidence=90)
    work.set(patient_confidence=95)
    work.finish()
    with pytest.raises(Refusal, match="finished"):
        work.set(patient_confidence=0)

    before, after = reads_of(tmp_path)
    assert (before.aided, before.patient_confidence, [each.confidence for each in before.lesions]) == (False, 50, [60])
    assert (after.aided, after.patient_confidence, [each.confidence for each in after.lesions]) == (True, 95, [90, 60])
    assert (before.seconds, after.seconds) == (100, 160)
    assert read_review(tmp_path) is None


def test_cases_come_in_a_seeded_order_and_finished_ones_drop_out(tmp_path):
    study = made_up.study([], maps={})
    for name in "abcdef":
        write_result(study, tmp_path / name)
    order = cases_in_order(tmp_path, "A", "unaided", 1)
    assert order == cases_in_order(tmp_path, "a ", "unaided", 1) != cases_in_order(tmp_path, "A", "unaided", 2)
    assert cases_in_order(tmp_path, "B", "unaided", 1) != order != sorted(order)
    Reviewing(order[0], study, "A", "unaided").set(finished=True)
    assert unread(order, "A", "unaided") == order[1:]
    assert unread(order, "B", "unaided") == unread(order, "A", "concurrent") == order


def test_a_folder_and_review_of_format_1_still_open(tmp_path):
    """Never make this archive again: it stands for what users already have."""
    zipfile.ZipFile(Path(__file__).with_name("format-1.zip")).extractall(tmp_path)
    study, review = read_result(tmp_path), read_review(tmp_path)
    assert told(lesions_of(study, review)) == [("descending", REJECTED, 12, 1), ("sigmoid", ACCEPTED, 9, 2)]
    assert [cleared for _, _, cleared in narrowings_of(study, review)] == [True, False]
    for mask in (
        review.decisions[0].finding.mask,
        study.scans[0].findings[0].mask,
        review.corrections["prone-ct"].mask,
    ):
        assert np.array_equal(mask.points(), made_up.ball((10, 0, 70), 8).points())
    scan = study.scans[0]
    assert (scan.crops[0].values.max(), scan.lumen.values.sum(), len(scan.anatomy.surface.triangles)) == (55, 257, 10)
    assert scan.maps["k2"].flat_index.tolist() == [*range(5, 20), 900]
    assert study.matchings[0, 1].second_along_mm[-1] == scan.anatomy.centreline.along_mm[-1] == 299


def test_truth_has_no_negatives_while_a_mark_lacks_a_verdict(work, tmp_path):
    def exported():
        write_truth(truth_of(work.study, work.review, "007"), tmp_path / "truth.csv")
        return read_truth(tmp_path / "truth.csv").patients["007"]

    paired, fold = work.lesions()
    work.decide(paired.sightings, ACCEPTED)
    work.add(0, finding(270, 15.0))
    work.set(finished=True, threshold=0.85)
    truth = exported()
    assert (truth.partial, truth.rejected) == (True, [])
    assert [(each.scan, each.center_lps_mm, each.size_mm) for each in truth.lesions] == [
        (1, (10, 0, 70), 9),
        (2, (10, 0, 75), 9),
        (1, (10, 0, 270), 15),
        (2, None, 15),
    ]
    assert {each.source for each in truth.lesions} == {"review by Reader A"}
    work.decide(fold.sightings, REJECTED, "fold")
    assert (exported().partial, [each.center_lps_mm for each in exported().rejected]) == (False, [(10, 0, 120)])
    work.set(finished=False)
    assert exported().partial


def test_the_components_of_a_mass_count_only_while_it_is_rejected(tmp_path):
    mass = finding(120, 36.0, shape="mass", components=[finding(122, 22.0, lesion=2)])
    write_result(made_up.study([mass]), tmp_path)
    work = Reviewing(tmp_path, read_result(tmp_path), "A")
    assert told(work.lesions()) == [("descending", UNREVIEWED, 36, 1)]
    work.decide(work.lesions()[0].sightings, REJECTED, "fold")
    assert told(work.lesions()) == [("descending", REJECTED, 36, 1), ("descending", UNREVIEWED, 22, 1)]
    work.undo()
    assert len(work.lesions()) == 1


def test_only_a_link_by_the_reader_carries_a_rejection_or_reaches_an_unmarked_candidate(tmp_path):
    work = start(tmp_path, made_up.study([finding(70)], [finding(72)], [finding(74, probability=0.1)]))

    def get_target_scans(status):
        (lesion,) = work.lesions()
        return [target.scan_index for target in select_decision_targets(lesion, lesion.sightings[0], status)]

    assert (get_target_scans(REJECTED), get_target_scans(ACCEPTED)) == ([0], [0, 1])
    work.unlink(work.lesions()[0], work.lesions()[0].sightings[1])
    work.link(*work.lesions())
    assert get_target_scans(REJECTED) == [0, 1, 2]

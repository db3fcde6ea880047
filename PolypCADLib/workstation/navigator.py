"""Where the camera and the slices are in each position. One position leads, and the matching places the others."""

import time

import numpy as np
import qt

from PolypCADLib.results.findings import Point
from PolypCADLib.results.places import locate, map_place, map_point, segment_at
from PolypCADLib.workstation.events import Event
from PolypCADLib.workstation.flight import FlightPath, Pose
from PolypCADLib.workstation.study import OpenStudy
from PolypCADLib.workstation.wall import Wall

FRAME_MS = 16
LONGEST_FRAME_S = 0.15
"""A slow frame slows the flight, rather than skip wall."""
VIEWING_DISTANCE_MM = 18
ON_WALL_MM, UNDER_WALL_MM = 5, 20
"""A point farther from the wall, in the lumen or in tissue, is looked at from the path."""
NOTICE_MM = 40
"""How far the camera flies before a notice goes."""


class Navigator:
    def __init__(self, study: OpenStudy, walls: list[Wall]) -> None:
        self.study, self.walls = study, walls
        self.paths = [FlightPath(scan.anatomy.centreline, scan.lumen) for scan in study.result.scans]
        self.leader, self.direction, self.speed_mm_per_s = 0, 1, 20.0
        self.along_mm = [path.nearest_open_mm(0) for path in self.paths]
        self.poses = [path.pose(along_mm, 1) for path, along_mm in zip(self.paths, self.along_mm, strict=True)]
        self.targets: list[np.ndarray | None] = [None] * len(walls)
        """The point that each position's slices are on, or None while they follow the camera."""
        self.notices = [""] * len(walls)
        """What each position's view has to say, such as that it jumped."""
        self.moved, self.playing_changed = Event(), Event()
        self._look_degrees = np.zeros(2)
        self._notice_from_mm = self._last_frame_s = 0.0
        self._timer = qt.QTimer()
        self._timer.interval = FRAME_MS
        self._timer.connect("timeout()", self._fly)
        study.went_to.connect(self.look_at)

    @property
    def playing(self) -> bool:
        return bool(self._timer.isActive())

    @property
    def notice(self) -> str:
        return self.notices[self.leader]

    def play(self) -> None:
        """Fly on. At the end of the colon, turn round first."""
        along_mm = self.along_mm[self.leader]
        if self.paths[self.leader].advance(along_mm, self.direction)[0] == along_mm:
            self.turn_round()
        self._last_frame_s = time.monotonic()
        self._timer.start()
        self.playing_changed()

    def pause(self) -> None:
        if self.playing:
            self._timer.stop()
            self.playing_changed()

    def turn_round(self) -> None:
        self.direction *= -1
        self.look_ahead()

    def look_ahead(self) -> None:
        self._look_degrees[:] = 0
        self.move_to(self.along_mm[self.leader])

    def lead_with(self, scan_index: int) -> None:
        if scan_index != self.leader:
            self.leader = scan_index
            self._look_degrees[:] = 0
            self.moved()

    def step(self, by_mm: float) -> None:
        """Move along the path: forwards, or backwards if negative."""
        before_mm = self.along_mm[self.leader]
        along_mm, jump = self.paths[self.leader].advance(before_mm, by_mm * self.direction)
        if along_mm == before_mm and by_mm:
            self.pause()
            jump = "End of the path"
        self.move_to(along_mm, jump)

    def move_to(self, along_mm: float, notice: str = "") -> None:
        """Put the leading camera on the path, at a distance from the anus."""
        along_mm = self.paths[self.leader].nearest_open_mm(along_mm)
        if notice or abs(along_mm - self._notice_from_mm) > NOTICE_MM:
            self.notices[self.leader], self._notice_from_mm = notice, along_mm
        for index, path in enumerate(self.paths):
            matched_mm = along_mm if index == self.leader else self._matched_mm(index, along_mm)
            self.along_mm[index] = path.nearest_open_mm(matched_mm)
            self.poses[index] = path.pose(self.along_mm[index], self.direction)
            self.targets[index] = None
            if index != self.leader:
                is_astray = abs(self.along_mm[index] - matched_mm) > ON_WALL_MM
                self.notices[index] = "The matching place is not open here" if is_astray else ""
        if self._look_degrees.any():
            self.poses[self.leader] = self.poses[self.leader].turned(*self._look_degrees)
        self.moved()

    def look_round(self, right_degrees: float, up_degrees: float) -> None:
        """Turn the leading camera where it stands. In flight it keeps looking that way."""
        if self.targets[self.leader] is None:
            self._look_degrees += (right_degrees, up_degrees)
            self.move_to(self.along_mm[self.leader])
        else:
            self.poses[self.leader] = self.poses[self.leader].turned(right_degrees, up_degrees)
            self.moved()

    def look_at(self, scan_index: int, point: Point, normal: Point | None = None, keep_camera: bool = False) -> None:
        """Go to a point in one position, and to the same place in the others."""
        self.pause()
        self.leader, self.notices = scan_index, [""] * len(self.paths)
        self._look_degrees[:] = 0
        for index in range(len(self.paths)):
            if index != scan_index:
                self._aim(index, *self._counterpart(index, point))
            elif keep_camera:
                self.targets[index] = np.array(point)
            else:
                self._aim(index, point, normal)
        self.moved()

    def describe(self, scan_index: int) -> str:
        along_mm = self.along_mm[scan_index]
        segment = segment_at(self.study.result.scans[scan_index].anatomy, along_mm)
        return f"{self.study.position_name(scan_index)}: {segment}, {along_mm / 10:.0f} cm from the anus"

    def _counterpart(self, index: int, point: Point) -> tuple[Point, Point | None]:
        """The selected lesion's own sighting, where it has one, is more exact than the matching."""
        selected = self.study.selected
        if selected and selected.scan_index == self.leader and np.allclose(selected.finding.center_lps_mm, point):
            for mark in self.study.marks:
                if mark.scan_index == index and mark.finding.lesion == selected.finding.lesion:
                    return mark.finding.center_lps_mm, mark.finding.normal_lps
        return map_point(self.study.result, self.leader, index, point), None

    def _matched_mm(self, index: int, along_mm: float) -> float:
        return float(map_place(self.study.result, self.leader, index, along_mm, 0.0)[0])

    def _aim(self, index: int, point_lps_mm: Point, normal_lps: Point | None) -> None:
        wall, path, point = self.walls[index], self.paths[index], np.array(point_lps_mm, float)
        distance_mm, vertex = wall.nearest_vertex(point)
        if normal_lps is None and distance_mm > (ON_WALL_MM if wall.lumen.at(point) else UNDER_WALL_MM):
            along_mm = float(locate(self.study.result.scans[index].anatomy, point)[0])
            self.along_mm[index] = path.nearest_open_mm(along_mm)
            towards = int(np.sign(along_mm - self.along_mm[index])) or self.direction
            self.poses[index] = path.pose(self.along_mm[index], towards)
        else:
            normal = np.array(wall.normals[vertex] if normal_lps is None else normal_lps, float)
            eye = wall.viewpoint(point, normal, VIEWING_DISTANCE_MM)
            self.along_mm[index] = path.nearest_open_mm(float(wall.surface.along_mm[vertex]))
            self.poses[index] = Pose.looking(eye, point - eye, path.pose(self.along_mm[index], self.direction).forward)
        self.targets[index] = point

    def _fly(self) -> None:
        now_s = time.monotonic()
        seconds, self._last_frame_s = min(now_s - self._last_frame_s, LONGEST_FRAME_S), now_s
        pace = self.paths[self.leader].pace(self.along_mm[self.leader], self.direction)
        self.step(self.speed_mm_per_s * seconds * pace)

"""States on a ring or in a row, joined by labelled arrows.

Points are complex numbers, in units of the font's size. The font is that of `rcParams`, made
smaller only if the states and labels would not otherwise stay apart.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from dpopt.reports.plots import style

Points = np.ndarray
ALONG = np.linspace(0, 1, 121)
TURN = np.exp(2j * np.pi * ALONG)
LETTER, LINE = 0.64, 1.3  # the width of a digit, and the distance between lines
LANE = 1.7  # between parallel arrows
LOOP = 1.15  # the radius of a self-loop
SWATCH = 2.2  # the length of a line's sample in a key
# A layout's penalty is 1 for each overlap, plus these for an arrow that passes under a label and
# for each reduction of the font.
CROSSED, SMALLER = 0.3, 0.15
SHRINK, SMALLEST = 0.95, 5.5  # the factor of one reduction, and the least font size in points


class Node(NamedTuple):
    """A disc with a note inside and its name beside it, or else a box with a name and a key."""

    name: str
    note: str = ""
    key: Sequence[tuple[dict[str, Any], str]] = ()  # the look of a line, and what it stands for
    disc: bool = False
    terminal: bool = False

    @property
    def half(self) -> complex:
        """From the centre to the corner of the space that it takes."""
        if self.disc:
            return 2.3 + 2.3j
        texts = [0.66 * len(self.name), LETTER * len(self.note)]
        width = max(*texts, *(SWATCH + 0.57 * len(words) for _, words in self.key), 2)
        return complex(width / 2 + 0.7, LINE * (1 + len(self.key) + bool(self.note)) / 2 + 0.6)

    def reach(self, offsets: Any) -> Any:
        """The norm of offsets from the centre in which the rim is at distance 1."""
        half, power = self.half, 2 if self.disc else 12
        across, up = np.abs(offsets.real / half.real), np.abs(offsets.imag / half.imag)
        return (across**power + up**power) ** (1 / power)


class Arrow(NamedTuple):
    tail: int
    head: int
    label: str
    look: dict[str, Any]  # of its line: color, lw and perhaps ls


def _half(label: str) -> complex:
    return complex(LETTER * len(label) / 2 + 0.15, 0.62)


class _Layout:
    """Where everything goes on a canvas of a given size, and a penalty for what overlaps."""

    def __init__(
        self, nodes: Sequence[Node], arrows: Sequence[Arrow], in_row: bool, size: complex
    ) -> None:
        self.nodes, self.arrows, self.in_row = nodes, arrows, in_row or len(nodes) <= 2
        count = len(nodes)
        ring = -np.exp(-2j * np.pi * (np.arange(count) + (-0.25 if count == 3 else 0.5)) / count)
        self.outward = np.full(count, 1j) if in_row else ring if count > 2 else np.array([-1, 1])
        unit = np.linspace(-1, 1, count) + 0j if self.in_row else ring
        spread = 0.3 * size
        for _ in range(3):  # stretch until the drawing, with its loops and names, fills the canvas
            self.spots = spread.real * unit.real + 1j * spread.imag * unit.imag
            self._draft()
            room = size - (self.high - self.low)
            wide = spread.real + room.real / (np.ptp(unit.real) or np.inf)
            tall = spread.imag + room.imag / (np.ptp(unit.imag) or np.inf)
            spread = complex(np.clip(wide, 1, 2.2 * size.imag), np.clip(tall, 1, max(wide, 1)))
        overflows = min(room.real, room.imag) < -0.3
        self.penalty = self._place_labels() + self._obstructions() + 100 * overflows

    def _draft(self) -> None:
        lanes, seen = Counter(arrow[:2] for arrow in self.arrows), Counter[Any]()
        self.curves, self.ends = [], {}
        widest = max((_half(arrow.label).real for arrow in self.arrows), default=0.0)
        for k, (tail, head, label, _) in enumerate(self.arrows):
            lane, seen[tail, head] = seen[tail, head], seen[tail, head] + 1
            if tail == head:
                fan = lane - (lanes[tail, tail] - 1) / 2
                curve, self.ends[k] = self._loop(tail, fan, label, widest)
            else:  # each direction keeps to its left
                way = self.spots[head] - self.spots[tail]
                apart = max(LANE, (widest + 0.4) * abs(way.imag) / abs(way))
                bulge = apart * (lane + 0.6) * np.sin(np.pi * ALONG).clip(0) ** 0.7
                curve = self.spots[tail] + way * (ALONG + 1j * bulge / abs(way))
            outside = (self.nodes[at].reach(curve - self.spots[at]) > 1 for at in (tail, head))
            self.curves.append(curve[np.logical_and(*outside)])
        self.names = [
            spot + (3.2j if spot.imag > -1 else -3.3j) * node.disc
            for spot, node in zip(self.spots, self.nodes, strict=True)
        ]
        self.boxes = [(spot, node.half) for spot, node in zip(self.spots, self.nodes, strict=True)]
        named = zip(self.names, self.nodes, strict=True)
        self.boxes += [(spot, _half(node.name)) for spot, node in named if node.disc]
        boxes = [*self.boxes, *((at, _half(self.arrows[k].label)) for k, at in self.ends.items())]
        points = np.concatenate([*self.curves, *([at - half, at + half] for at, half in boxes)])
        self.low = complex(points.real.min(), points.imag.min()) - 0.3 - 0.3j
        self.high = complex(points.real.max(), points.imag.max()) + 0.3 + 0.3j

    def _loop(self, state: int, lane: float, label: str, widest: float) -> tuple[Points, complex]:
        """One of a fan of loops on the outer side, and the place for its label."""
        node, outward = self.nodes[state], self.outward[state]
        sideways = node.disc or abs(outward.real) > 0.6
        way = np.copysign(1, outward.real) if sideways else 1j * np.copysign(1, outward.imag)
        step = 2.5 if sideways else max(2.6, 2 * widest + 0.3)
        ray = way / node.reach(way) - 1j * way * step * lane
        rim = ray / node.reach(ray)
        way = rim / abs(rim) if node.disc or node.reach(ray) > 1.05 else way
        centre, half = self.spots[state] + rim + 0.6 * LOOP * way, _half(label)
        beyond = way * (LOOP + 0.15) + complex(way.real * half.real, way.imag * half.imag)
        return centre - LOOP * way * TURN.conj(), centre + beyond

    def _place_labels(self) -> float:
        """Each on its own arrow, near the middle, clear of other labels and if it can of arrows."""
        boxes, self.labels, clashes = list(self.boxes), {}, 0.0
        for k in sorted(range(len(self.arrows)), key=lambda k: k not in self.ends):
            curve, half = self.curves[k], _half(label := self.arrows[k].label)
            if not label or not len(curve):
                continue
            shift = np.linspace(-0.34, 0.34, 19) * (k not in self.ends)
            places = curve[((0.5 + shift) * len(curve)).astype(int)]
            places = np.full(len(shift), self.ends[k]) if k in self.ends else places
            centres, halves = np.array(boxes).T
            hits = _within(places[:, None] - centres, half + halves).sum(axis=1)
            others = (c for j, c in enumerate(self.curves) if j != k)
            crossed = sum(
                _within(places[:, None] - other, half + margin).any(axis=1) * weight
                for other in others
                for margin, weight in ((0, 1.0), (0.7 + 0.7j, 0.2))
            ) + np.zeros(len(places))
            best = np.argmin(100 * hits + crossed + np.abs(shift))
            clashes += bool(hits[best]) + CROSSED * (crossed[best] >= 1)
            self.labels[k] = places[best]
            boxes.append((places[best], half))
        return clashes

    def _obstructions(self) -> int:
        """Arrows that are too short to see or pass through a state, and states that touch."""
        centres, halves = np.array(self.boxes[: len(self.nodes)]).T
        touching = _within(centres[:, None] - centres, halves[:, None] + halves + 0.5 + 0.5j)
        count = 10 * (int(touching.sum()) - len(centres))
        for (tail, head, _, _), curve in zip(self.arrows, self.curves, strict=True):
            others = (at for at in range(len(self.nodes)) if at not in (tail, head))
            count += not len(curve) or (tail != head and abs(curve[-1] - curve[0]) < 3.5)
            count += any((self.nodes[at].reach(curve - centres[at]) < 1.05).any() for at in others)
        return count


def _within(offsets: Points, half: Any) -> np.ndarray:
    return (np.abs(offsets.real) < half.real) & (np.abs(offsets.imag) < half.imag)


def draw_network(
    ax: Axes, nodes: Sequence[Node], arrows: Sequence[Arrow], in_row: bool = False
) -> None:
    """Fill the axes, which must have their title and legend already."""
    ax.set_axis_off()
    style.settle(ax)
    font, tried = style.points("small" if nodes[0].disc else "medium"), list[Any]()
    while not tried or (tried[-1][0].penalty and font >= SMALLEST):
        size = complex(*style.inches(ax)) * 72 / font
        tried.append((_Layout(nodes, arrows, in_row, size), font, size))
        font *= SHRINK
    layout, font, size = tried[np.argmin([t[0].penalty + SMALLER * k for k, t in enumerate(tried)])]
    low = (layout.low + layout.high - size) / 2
    ax.set(xlim=(low.real, (low + size).real), ylim=(low.imag, (low + size).imag), aspect="equal")

    def write(spot: complex, words: str, **options: Any) -> None:
        look = {"ha": "center", "va": "center_baseline", "fontsize": font, "zorder": 4} | options
        ax.text(spot.real, spot.imag, words, **look)

    for k, (arrow, curve) in enumerate(zip(arrows, layout.curves, strict=True)):
        _draw_arrow(ax, curve, arrow.look, font)
        if k in layout.labels:
            write(layout.labels[k], arrow.label, bbox=style.label_box())
    for node, spot, name in zip(nodes, layout.spots, layout.names, strict=True):
        rim = TURN / node.reach(TURN)
        for edge in [rim + 0.3 * TURN] * node.terminal + [rim]:
            corners = np.c_[(spot + edge).real, (spot + edge).imag]
            ax.add_patch(Polygon(corners, fc=style.PALE, ec=style.INK, zorder=3, clip_on=False))
        if node.disc:
            write(name, node.name, weight="bold", bbox=style.label_box())
            write(spot, node.note, color=style.INK)
            continue
        top = spot + 1j * (node.half.imag - 0.6 - LINE / 2)
        write(top, node.name, weight="bold", color=style.INK)
        if node.note:
            write(top - 1j * LINE, node.note, color=style.INK)
        for row, (look, words) in enumerate(node.key, 1):
            left = top - 1j * LINE * row - node.half.real + 0.7
            ax.plot([left.real, left.real + SWATCH - 0.4], [left.imag] * 2, zorder=4, **look)
            write(left + SWATCH, words, ha="left", color=style.INK)


def _draw_arrow(ax: Axes, curve: Points, look: dict[str, Any], font: float) -> None:
    width = look["lw"] / font
    shaft = curve[np.abs(curve - curve[-1:]) > 0.6 + width / 2] if len(curve) else curve
    if len(shaft):
        ax.plot(shaft.real, shaft.imag, solid_capstyle="butt", clip_on=False, **look)
        back = (shaft[-1] - curve[-1]) / abs(shaft[-1] - curve[-1])
        wing = complex(max(0.8 + width / 2, abs(shaft[-1] - curve[-1])), 0.22 + 0.7 * width)
        tip = curve[-1] + back * np.array([0, wing, wing.conjugate()])
        ax.add_patch(Polygon(np.c_[tip.real, tip.imag], color=look["color"], lw=0, zorder=2))

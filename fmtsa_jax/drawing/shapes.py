"""Lays networks out as curves, arrowheads, circles and text. Positions are complex numbers, in points, with y up."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fmtsa_jax.drawing.networks import MOST_NODES_IN_FULL, Edges, Row
from fmtsa_jax.text import number

# From Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, INK, PAPER = "#0072B2", "#D55E00", "#222222", "#F2F2F2"
NODE_RADIUS = 17.0
LINE_HEIGHT = 1.2
_LOOP = 26.0
# With more edges a reader cannot tell which weight is whose.
_MOST_WEIGHTS = 16


class Edge(NamedTuple):
    """A cubic Bezier curve, and the corners of its arrowhead if it has one."""

    curve: np.ndarray
    head: np.ndarray | None
    width: float
    colour: str
    clear: bool


class Label(NamedTuple):
    """Centred on its position."""

    position: complex
    lines: list[str]
    size: float
    colour: str = INK

    @property
    def half(self) -> complex:
        """Half of a generous estimate of its width and height."""
        width = max(sum(map(_character_width, line)) for line in self.lines)
        return complex(width, LINE_HEIGHT * len(self.lines)) * self.size / 2


@dataclass
class Picture:
    nodes: np.ndarray
    edges: list[Edge] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    weights: list[Label] = field(default_factory=list)


class Layout:
    """One arrangement, on a circle, for every network of these nodes. `low` and `high` are its corners."""

    def __init__(self, names: Sequence[str]) -> None:
        size = len(names)
        self.outward = np.exp(1j * (np.pi / 2 + np.pi / size - 2 * np.pi * np.arange(size) / size))
        self.nodes = self.outward * (58 * (size - 1) if size <= 2 else 56 + 9 * size if size <= 8 else 16 * size)
        if size <= 2:
            self.outward = np.full(size, 1j)
        self.names = [
            self._name(name, node, outward, size)
            for name, node, outward in zip(names, self.nodes, self.outward, strict=True)
        ]
        loops = self.nodes + self.outward * (NODE_RADIUS + _LOOP + 4)
        boxes = [(label.position, label.half) for label in self.names] + [(point, 22 + 10j) for point in loops]
        boxes += [(node, NODE_RADIUS * (1 + 1j)) for node in self.nodes]
        corners = np.array([centre + sign * (half + 10 + 4j) for centre, half in boxes for sign in (1, -1)])
        reach = abs(corners.real).max()
        self.low, self.high = complex(-reach, corners.imag.min()), complex(reach, corners.imag.max())

    def draw(self, rows: Sequence[Row]) -> list[Row]:
        """Widths can be compared across all the pictures."""
        strongest = max(0.5, *(np.nan_to_num(abs(one.strength)).max() for row in rows for one in row.networks))
        return [row._replace(networks=[self._picture(one, strongest) for one in row.networks]) for row in rows]

    def _picture(self, network: Edges, strongest: float) -> Picture:
        inside = [] if network.nodes is None else map(number, network.nodes)
        labels = [Label(node, [text], min(8.5, 48 / len(text))) for node, text in zip(self.nodes, inside, strict=False)]
        picture = Picture(self.nodes, labels=[*labels, *self.names])
        if not network.directed and len(self.nodes) > 2:  # no loop lies between a node and its name
            picture.labels[len(labels) :] = [
                name._replace(position=node + outward * (NODE_RADIUS + 5 + _extent(name, outward)))
                for name, node, outward in zip(self.names, self.nodes, self.outward, strict=True)
            ]
        taken = [(node, NODE_RADIUS * (0.9 + 0.9j)) for node in self.nodes]
        shown = list(self._shown(network))
        crowded = sum(to != of for to, of in shown) > _MOST_WEIGHTS
        for to, of in shown:
            value, clear = network.values[to, of], bool(network.clear[to, of])
            width, colour = 0.7 + 4.3 * abs(network.strength[to, of]) / strongest * clear, BLUE if value > 0 else ORANGE
            curve = self._loop(to) if to == of else self._arc(of, to, network.directed)
            plain = 0.005 <= abs(value) < 10 or max(abs(value), abs(network.strength[to, of])) < 0.01
            label = Label(0, [f"{value:z.2f}" if plain else number(value, 2)], 7.5, colour)
            beyond_loop = _along(curve, 0.5) + self.outward[to] * (3 + width / 2 + _extent(label, self.outward[to]))
            for place in [beyond_loop] if to == of else [] if crowded else self._places(curve, to, of):
                if not any(_overlap(place - centre, label.half + half) for centre, half in taken):
                    taken.append((place, label.half + 1 + 1j))
                    picture.weights.append(label._replace(position=place))
                    break
            line, head = _with_head(curve, width) if network.directed else (curve, None)
            picture.edges.append(Edge(line, head, width, colour, clear))
        return picture

    def _shown(self, network: Edges) -> Iterator[tuple[int, int]]:
        """Strongest first, as a weight is written only where there is room."""
        size = np.nan_to_num(abs(network.strength)) * (network.clear | (len(self.nodes) <= MOST_NODES_IN_FULL))
        return (divmod(int(cell), len(size)) for cell in np.argsort(-size, axis=None)[: np.count_nonzero(size)])

    def _places(self, curve: np.ndarray, to: int, of: int) -> np.ndarray:
        """Where a weight may stand: not midway along an edge that crosses the circle, where all such edges meet."""
        neighbours = (to - of) % len(self.nodes) in (1, len(self.nodes) - 1)
        return _along(curve, np.array([0.5, 0.38, 0.62] if neighbours else [0.25, 0.75, 0.33, 0.67, 0.17]))

    def _arc(self, of: int, to: int, directed: bool) -> np.ndarray:
        start, end = self.nodes[of], self.nodes[to]
        control = (start + end) / 2 + _unit(end - start) * 1j * directed * (
            24 if len(self.nodes) == 2 else 17 if len(self.nodes) <= 8 else 11
        )
        start, end = (point + _unit(control - point) * NODE_RADIUS for point in (start, end))
        return np.array([start, (start + 2 * control) / 3, (end + 2 * control) / 3, end])

    def _loop(self, node: int) -> np.ndarray:
        reach = np.array([NODE_RADIUS, NODE_RADIUS + 1.25 * _LOOP, NODE_RADIUS + 1.25 * _LOOP, NODE_RADIUS])
        return self.nodes[node] + self.outward[node] * reach * np.exp(1j * np.array([0.55, 0.5, -0.5, -0.55]))

    @staticmethod
    def _name(name: str, node: complex, outward: complex, size: int) -> Label:
        label = Label(0, textwrap.wrap(name, 17) or [name], 9)
        if size <= 2:
            return label._replace(position=node - 1j * (NODE_RADIUS + 4 + label.half.imag))
        loop_and_weight = _LOOP + 2 * _extent(Label(0, ["-0.00"], 7.5), outward)
        return label._replace(position=node + outward * (NODE_RADIUS + loop_and_weight + 2 + _extent(label, outward)))


def _with_head(curve: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    direction, length = _unit(curve[3] - curve[2]), 5 + 1.1 * width
    base = curve[3] - direction * length
    return np.append(curve[:3], base + direction / 2), np.array(
        [curve[3], base + direction * 0.5j * length, base - direction * 0.5j * length]
    )


def _along(curve: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    rest = 1 - share
    return rest**3 * curve[0] + 3 * rest**2 * share * curve[1] + 3 * rest * share**2 * curve[2] + share**3 * curve[3]


def _extent(label: Label, direction: complex) -> float:
    """From a label's centre to its edge."""
    return 1 / max(abs(direction.real) / (label.half.real + 2), abs(direction.imag) / (label.half.imag + 2))


def _unit(vector: complex) -> complex:
    return vector / abs(vector)


def _overlap(distance: complex, reach: complex) -> bool:
    return abs(distance.real) < reach.real and abs(distance.imag) < reach.imag


def _character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%":
        return 1.0
    return 0.4 if character in ".,-:il " else 0.76 if character.isupper() or character in "<>=+" else 0.64

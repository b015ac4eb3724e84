"""Lays a graph out: each node one row below the lowest of its parents."""

from dataclasses import dataclass
from statistics import fmean

from relay.engine.views import Document

WIDTH, HEIGHT, GAP_X, GAP_Y = 168, 52, 20, 40
BEND = GAP_Y / 2


@dataclass(frozen=True)
class Box:
    node: Document
    x: float
    y: float


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    edges: list[str]
    """SVG paths."""
    box: tuple[int, int] = (WIDTH, HEIGHT)


@dataclass(frozen=True)
class Slot:
    """A place in a row: a node's box or, with no width, the lane of its edges that pass the row."""

    name: str
    above: list[str]
    width: int


def draw(nodes: list[Document]) -> Drawing:
    """Position the boxes and edges. Each of `nodes` must come after its parents."""
    rows, named = _rows(nodes), {node["node_id"]: node for node in nodes}
    width = max(map(_width, rows))
    boxes, edges, upper = list[Box](), list[str](), dict[str, float]()
    for depth, row in enumerate(rows):
        left, y, centres = (width - _width(row)) / 2, depth * (HEIGHT + GAP_Y), {}
        for slot in sorted(row, key=lambda slot: fmean([upper[n] for n in slot.above] or [0])):
            centres[slot.name] = x = left + slot.width / 2
            edges += [_edge(upper[name], x, y) for name in slot.above]
            if slot.width:
                boxes.append(Box(named[slot.name], left, y))
            else:
                edges.append(f"M{x} {y}v{HEIGHT}")
            left += slot.width + GAP_X
        upper = centres
    return Drawing(width, len(rows) * (HEIGHT + GAP_Y) - GAP_Y, boxes, edges)


def _rows(nodes: list[Document]) -> list[list[Slot]]:
    depths: dict[str, int] = {}
    rows: dict[int, dict[str, Slot]] = {}
    for node in nodes:
        name, parents = node["node_id"], node["depends_on"]
        depths[name] = depth = max((depths[parent] + 1 for parent in parents), default=0)
        rows.setdefault(depth, {})[name] = Slot(name, parents, WIDTH)
        for parent in parents:
            for passed in range(depths[parent] + 1, depth):
                rows[passed][parent] = Slot(parent, [parent], 0)
    return [list(row.values()) for row in rows.values()]


def _width(row: list[Slot]) -> int:
    return sum(slot.width + GAP_X for slot in row) - GAP_X


def _edge(from_x: float, x: float, y: float) -> str:
    return f"M{from_x} {y - GAP_Y}C{from_x} {y - BEND} {x} {y - BEND} {x} {y}"

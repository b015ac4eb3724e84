"""Lays a graph out: each node one row below the lowest of its parents."""

from dataclasses import dataclass

from relay.views import Document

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


def draw(nodes: list[Document]) -> Drawing:
    """`nodes` come each after its parents."""
    depths: dict[str, int] = {}
    for node in nodes:
        depths[node["node_id"]] = max((depths[p] + 1 for p in node["depends_on"]), default=0)
    rows = [[n for n in nodes if depths[n["node_id"]] == d] for d in sorted({*depths.values()})]
    widest, boxes = max(map(len, rows)), dict[str, Box]()

    def centre_of_parents(node: Document) -> float:
        return sum(boxes[parent].x for parent in node["depends_on"]) / (
            len(node["depends_on"]) or 1
        )

    for depth, row in enumerate(rows):
        for place, node in enumerate(sorted(row, key=centre_of_parents)):
            x = (place + (widest - len(row)) / 2) * (WIDTH + GAP_X)
            boxes[node["node_id"]] = Box(node, x, depth * (HEIGHT + GAP_Y))
    edges = [_edge(boxes[p], boxes[n["node_id"]]) for n in nodes for p in n["depends_on"]]
    size = (widest * (WIDTH + GAP_X) - GAP_X, len(rows) * (HEIGHT + GAP_Y) - GAP_Y)
    return Drawing(*size, list(boxes.values()), edges)


def _edge(parent: Box, child: Box) -> str:
    x1, y1, x2, y2 = parent.x + WIDTH / 2, parent.y + HEIGHT, child.x + WIDTH / 2, child.y
    return f"M{x1} {y1}C{x1} {y1 + BEND} {x2} {y2 - BEND} {x2} {y2}"

from relay_web.watch.drawing import HEIGHT, WIDTH, draw


def test_an_edge_that_skips_a_row_passes_beside_its_boxes():
    chain = {"a": [], "b": ["a"], "c": ["a", "b"]}
    drawing = draw([{"node_id": name, "depends_on": above} for name, above in chain.items()])
    _, middle, _ = drawing.boxes
    [lane] = [edge for edge in drawing.edges if edge.endswith(f" {middle.y}v{HEIGHT}")]
    assert middle.x + WIDTH < float(lane[1:].split()[0]) <= drawing.width

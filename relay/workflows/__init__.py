"""Tasks and graphs, from submission to receipt. Start reading at `machine.py`."""

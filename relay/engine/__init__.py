"""Steps state machines and runs their jobs durably. It knows no feature."""

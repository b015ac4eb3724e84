"""Ask a model, get an answer."""

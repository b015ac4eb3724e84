"""Deciders say what happens after an attempt. The machine checks whatever they say."""

"""`relay doctor --live`: one small real call through each agent and transport, and a report."""

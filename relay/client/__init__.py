"""The Python API, which the command line, the MCP server and the dashboard's buttons use too."""

from relay.client.acting import Acting
from relay.client.following import Workflow
from relay.client.starting import Starting

__all__ = ["Client", "Workflow"]


class Client(Starting, Acting):
    """One person's connection to Relay. `Client.connect` opens it."""

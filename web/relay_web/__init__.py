"""The Flask side of Relay: the Watch API, the dashboard and the webhook ingress."""

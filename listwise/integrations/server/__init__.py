"""A rerank server: other services' protocols, and our own request and result."""

from listwise.errors import needs_extra

with needs_extra("serve"):
    from listwise.integrations.server.app import create_app
    from listwise.integrations.server.run import run

__all__ = ["create_app", "run"]

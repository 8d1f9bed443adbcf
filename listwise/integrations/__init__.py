"""Ways into other stacks. Each framework has its own module and its own extra."""

from listwise.integrations.adapter import request_scope

__all__ = ["request_scope"]

"""The public import path of `twinspark.tools.stack`."""

from twinspark.tools.stack import SERVICES, down, status, up

__all__ = ["SERVICES", "down", "status", "up"]

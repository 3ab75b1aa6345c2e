"""A simulated provider that applies the published cache rules to the requests it receives.

It imports nothing from the rest of otelctx, so that its usage figures are an independent check on the analysis.
"""

from otelctx.simulator.provider import Provider
from otelctx.simulator.script import Answer, Failure, Reply, Request, Response, ToolCall
from otelctx.simulator.server import Simulator

__all__ = ["Answer", "Failure", "Provider", "Reply", "Request", "Response", "Simulator", "ToolCall"]

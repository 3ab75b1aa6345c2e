"""Run your own agent against the simulated provider, with no key, and assert that it keeps the cache."""

from otelctx.simulator import Failure, Reply, Request, ToolCall
from otelctx.testing.simulation import Simulation, simulate

__all__ = ["Failure", "Reply", "Request", "Simulation", "ToolCall", "simulate"]

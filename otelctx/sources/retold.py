"""For formats that describe a call in their own words. It is retold as a Messages exchange, for the `Reader`."""

from msgspec.json import encode

from otelctx.providers.dialect import Answer, Json

# Where a provider's calls go unless the record names a host, by the first word of the provider's name.
_HOSTS = {
    "anthropic": "api.anthropic.com",
    "openai": "api.openai.com",
    "azure": "unnamed.openai.azure.com",
    "aws": "bedrock-runtime.us-east-1.amazonaws.com",
    "amazon": "bedrock-runtime.us-east-1.amazonaws.com",
    "bedrock": "bedrock-runtime.us-east-1.amazonaws.com",
    "vertex": "aiplatform.googleapis.com",
    "gemini": "generativelanguage.googleapis.com",
    "google": "generativelanguage.googleapis.com",
    "gcp": "generativelanguage.googleapis.com",
    "cohere": "api.cohere.ai",
    "deepseek": "api.deepseek.com",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "openrouter": "openrouter.ai",
    "xai": "api.x.ai",
    "x_ai": "api.x.ai",
}


def usual_host(provider: str) -> str:
    """Each program has its own spelling: "anthropic.messages", "AWS", "vertex_ai_beta"."""
    name = "vertex" if "vertex" in provider.lower() else provider.lower()
    return next((host for word, host in _HOSTS.items() if name.startswith(word)), "")


def unseen_request(model: str) -> bytes:
    return encode({"model": model, "messages": []})


def response(answer: Answer) -> bytes:
    content: list[Json] = [{"type": "text", "text": text} for text in answer.texts]
    content += [{"type": "tool_use", "id": ref, "name": name} for ref, name in answer.tool_calls.items()]
    content += [{"type": "server_tool_use"}] * (answer.summed - 1)
    counts: Json = {}
    if usage := answer.usage:
        counts = {
            "input_tokens": usage.uncached,
            "cache_read_input_tokens": usage.read,
            "cache_creation_input_tokens": usage.write,
            "cache_creation": {"ephemeral_1h_input_tokens": usage.write_long} if answer.splits_writes else None,
            "output_tokens": usage.output,
        }
    stop = "max_tokens" if answer.truncated else "end_turn"
    return encode(
        {"id": answer.id, "model": answer.model, "content": content, "stop_reason": stop, "usage": counts | answer.tier}
    )

"""How a well-behaved client spells a conversation in each wire format."""

import json

MARK = {"type": "ephemeral"}
EXPLICIT = {"mode": "explicit"}


class Messages:
    url = "https://api.anthropic.com/v1/messages"
    key = "messages"
    bills_writes = True
    lifetime = 300

    def __init__(self, model, other_model):
        self.model, self.other_model = model, other_model

    def body(self, tools, system, history):
        """Marks the tools, the system prompt and the newest block."""
        tools = [{"name": name, "description": about, "input_schema": schema} for name, about, schema in tools]
        system = [self.text(part) for part in system]
        history[-1]["content"] = self.parts(history[-1])
        for blocks in tools, system, history[-1]["content"]:
            if blocks:
                blocks[-1]["cache_control"] = dict(MARK)
        return {"max_tokens": 4096, "tools": tools, "system": system, "messages": history}

    def text(self, text):
        return {"type": "text", "text": text}

    def image(self, data):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}

    def parts(self, message):
        content = message["content"]
        return [self.text(content)] if isinstance(content, str) else content

    def user(self, content):
        return {"role": "user", "content": content}

    def reply(self, data):
        """The messages that replay a response, and the ids of its tool calls."""
        ids = [block["id"] for block in data["content"] if block["type"] == "tool_use"]
        return [{"role": "assistant", "content": data["content"]}], ids

    def results(self, results):
        return [self.user([{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results])]

    def rewrite_result(self, message, text):
        message["content"][-1]["content"] = text

    def reverse_arguments(self, message):
        call = message["content"][-1]
        call["input"] = dict(reversed(call["input"].items()))

    def effort(self, level):
        return {"output_config": {"effort": level}}

    def usage(self, usage):
        read, write = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        return usage["input_tokens"] + read + write, read, write

    def system_place(self, index):
        return f"system[{index}]"

    def offset(self, system):
        return 0


class Chat(Messages):
    url = "https://api.openai.com/v1/chat/completions"
    lifetime = 1800

    def __init__(self, model, other_model, *, breakpoints):
        super().__init__(model, other_model)
        self.bills_writes = breakpoints

    def body(self, tools, system, history):
        tools = [{"type": "function", "function": function} for function in self.functions(tools)]
        return {"tools": tools, "messages": self.opening(system) + history}

    def functions(self, tools):
        return [{"name": name, "description": about, "parameters": schema} for name, about, schema in tools]

    def opening(self, system):
        """Where the cache works by breakpoints, one after the system prompt lets conversations share it."""
        messages = [{"role": "developer", "content": [self.text(part)]} for part in system]
        if self.bills_writes and messages:
            messages[-1]["content"][0]["prompt_cache_breakpoint"] = dict(EXPLICIT)
        return messages

    def image(self, data):
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    def reply(self, data):
        message = data["choices"][0]["message"]
        return [message], [call["id"] for call in message.get("tool_calls", [])]

    def results(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]

    def rewrite_result(self, message, text):
        message["content"] = text

    def reverse_arguments(self, message):
        call = message["tool_calls"][-1]["function"] if "tool_calls" in message else message
        call["arguments"] = json.dumps(dict(reversed(json.loads(call["arguments"]).items())))

    def effort(self, level):
        return {"reasoning_effort": level}

    def usage(self, usage):
        details = usage["prompt_tokens_details"]
        return usage["prompt_tokens"], details["cached_tokens"], details.get("cache_write_tokens", 0)

    def system_place(self, index):
        return f"{self.key}[{index}]"

    def offset(self, system):
        return len(system)


class Responses(Chat):
    url = "https://api.openai.com/v1/responses"
    key = "input"

    def body(self, tools, system, history):
        tools = [{"type": "function", **function} for function in self.functions(tools)]
        if self.bills_writes:
            return {"tools": tools, "input": self.opening(system) + history}
        return {"tools": tools, "instructions": "\n\n".join(system), "input": history}

    def text(self, text):
        return {"type": "input_text", "text": text}

    def image(self, data):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}

    def reply(self, data):
        return data["output"], [item["call_id"] for item in data["output"] if item["type"] == "function_call"]

    def results(self, results):
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results]

    def rewrite_result(self, message, text):
        message["output"] = text

    def effort(self, level):
        return {"reasoning": {"effort": level}}

    def usage(self, usage):
        details = usage["input_tokens_details"]
        return usage["input_tokens"], details["cached_tokens"], details["cache_write_tokens"]

    def system_place(self, index):
        return super().system_place(index) if self.bills_writes else "instructions"

    def offset(self, system):
        return len(system) if self.bills_writes else 0


WIRES = {
    "messages": Messages("claude-sonnet-4-6", "claude-opus-5-5"),
    "chat-intervals": Chat("gpt-5.1", "gpt-5-mini", breakpoints=False),
    "chat-breakpoints": Chat("gpt-6.1-sol", "gpt-6.1-terra", breakpoints=True),
    "responses-intervals": Responses("gpt-5.1", "gpt-5-mini", breakpoints=False),
    "responses-breakpoints": Responses("gpt-6.1-sol", "gpt-6.1-terra", breakpoints=True),
}

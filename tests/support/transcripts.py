"""Writes transcripts in Claude Code's format, with the usage of a cache that works unless told otherwise."""

import copy
import json
import uuid
from datetime import UTC, datetime

MODEL = "claude-sonnet-4-5-20250929"
HEAD = 12_000  # tokens of tools and system prompt


class Session:
    """Each method appends records. `records` may be shared with inline subagents."""

    def __init__(self, id="session-1", start=1_780_000_000.0, cwd="/home/dev/shop", **fields):
        self.records, self.clock = [], start
        self.fields = {"isSidechain": False, "sessionId": id, "cwd": cwd, "version": "2.1.199", **fields}
        self.name, self.made = id, 0
        self.leaf, self.cached, self.pending = None, 0, HEAD

    def _id(self):
        self.made += 1
        return uuid.uuid5(uuid.NAMESPACE_OID, f"{self.name} {self.made}")

    def add(self, type, **fields):
        self.clock += 1
        time = datetime.fromtimestamp(self.clock, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        record = {"parentUuid": self.leaf, **self.fields, "type": type, "uuid": str(self._id()), "timestamp": time}
        self.records.append(record | fields)
        self.leaf = record["uuid"]
        return self.records[-1]

    def user(self, content="Go on.", **fields):
        self.pending += len(json.dumps(content)) // 4
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, *content, read=None, outputs=None, model=MODEL, **message):
        """One record for each block, as Claude Code writes them. Returns the response id."""
        content = content or ({"type": "text", "text": "Done."},)
        id, total = f"msg_{self._id().hex[:24]}", self.cached + self.pending
        read = self.cached if read is None else read
        for block, output in zip(content, outputs or [50] * len(content), strict=True):
            usage = {
                "input_tokens": 3,
                "cache_creation_input_tokens": total - read,
                "cache_read_input_tokens": read,
                "output_tokens": output,
                "cache_creation": {"ephemeral_5m_input_tokens": total - read, "ephemeral_1h_input_tokens": 0},
            }
            body = {"id": id, "model": model, "role": "assistant", "content": [block], "usage": usage}
            self.add("assistant", message=body | message)
        self.cached, self.pending = total, 50
        return id

    def turn(self, text="Go on.", **reply):
        self.user(text)
        return self.reply(**reply)

    def tool(self, name="Read", result="x" * 8_000, arguments=None, **reply):
        """A reply that calls a tool, and the result."""
        call = {"type": "tool_use", "id": f"toolu_{self._id().hex[:24]}", "name": name, "input": arguments or {}}
        id = self.reply({"type": "text", "text": "Looking."}, call, **reply)
        self.user([{"type": "tool_result", "tool_use_id": call["id"], "content": result}])
        return id

    def compact(self, summary="s" * 4_000):
        facts = {"trigger": "auto", "preTokens": self.cached + self.pending, "durationMs": 21_000}
        self.add(
            "system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=self.leaf, compactMetadata=facts
        )
        self.cached, self.pending = HEAD, 0
        self.user(summary, isCompactSummary=True)

    def synthetic(self, text, error=False):
        content = [{"type": "text", "text": text}]
        usage = {"input_tokens": 0, "output_tokens": 0}
        message = {"id": str(self._id()), "model": "<synthetic>", "content": content, "usage": usage}
        self.add("assistant", message=message, isApiErrorMessage=error)

    def thrash(self):
        for _ in range(4):
            self.tool("Read", "x" * 600_000)
            self.reply()
            self.compact()
        self.reply()

    def mark(self):
        return self.leaf, self.cached, self.pending

    def rewind(self, mark):
        self.leaf, self.cached, self.pending = mark

    def fork(self, id):
        fork = copy.deepcopy(self)
        fork.name = fork.fields["sessionId"] = id
        fork.records = [record | {"sessionId": id} for record in fork.records]
        return fork

    def subagent(self, name, **fields):
        agent = Session(self.fields["sessionId"], self.clock, isSidechain=True, **fields)
        agent.name = name
        return agent

    def nest(self, agent, id):
        """Report a subagent's records in progress records."""
        for record in agent.records:
            inner = {key: record[key] for key in ("type", "message", "uuid", "timestamp")}
            self.add("progress", data={"type": "agent_progress", "agentId": id, "message": inner})

    def bytes(self):
        return b"".join(json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in self.records)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.bytes())
        return path

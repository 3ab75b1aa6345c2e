"""Writes the logs of Codex, Gemini CLI and OpenCode, with the usage of a cache that works unless told otherwise.

All three have `user`, `reply`, `tool` and `compact`, so that one test can drive any of them.
"""

import copy
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

HEAD = 12_000  # tokens of tools and system prompt
START = 1_780_000_000.0


class AgentLog:
    def __init__(self, start=START, text="Go on."):
        self.records, self.clock, self.text = [], start, text
        self.cached, self.pending = 0, HEAD
        self.id = self.new_id()

    def new_id(self):
        """A version 7 UUID, which starts with its time."""
        self.clock += 0.01
        time = f"{int(self.clock * 1000):012x}"
        return f"{time[:8]}-{time[8:]}-7000-8000-000000000000"

    def now(self):
        self.clock += 1
        return datetime.fromtimestamp(self.clock, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def usage(self, read):
        """The prompt's tokens and the read."""
        prompt, read = self.cached + self.pending, self.cached if read is None else read
        self.cached, self.pending = prompt, 50
        return prompt, read

    def emptied(self):
        self.cached, self.pending = HEAD, 1_000

    def bytes(self):
        return b"".join(json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in self.records)

    def save(self, home):
        (path := home / self.path).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.bytes())
        return path


class Codex(AgentLog):
    """With `ids`, as the versions that log each response's id."""

    program, version, branch, model, other_model = "Codex", "0.118.0", "main", "gpt-5.4", "gpt-5.5"

    def __init__(self, ids=False, **options):
        super().__init__(**options)
        self.ids, self.total, self.effort, self.sandbox = ids, 0, "medium", "read-only"
        self.header()

    @property
    def path(self):
        return f".codex/sessions/2026/05/28/rollout-2026-05-28T20-26-40-{self.id}.jsonl"

    def add(self, kind, **payload):
        self.records.append({"timestamp": self.now(), "type": kind, "payload": payload})

    def header(self, **fields):
        place = {"cwd": "/home/dev/shop", "git": {"branch": self.branch}, "base_instructions": {"text": self.text}}
        self.add("session_meta", id=self.id, cli_version=self.version, **place, **fields)

    def user(self):
        turn = self.new_id()
        self.add("event_msg", type="task_started", turn_id=turn, model_context_window=258_400)
        self.add("turn_context", turn_id=turn, model=self.model, effort=self.effort, sandbox_policy=self.sandbox)
        self.add("response_item", type="message", role="user", content=[{"type": "input_text", "text": self.text}])

    def reply(self, read=None):
        content = [{"type": "output_text", "text": self.text}]
        self.add("response_item", type="message", role="assistant", content=content)
        self.count(read)

    def tool(self, size=8_000, read=None):
        id = self.new_id()
        self.add("response_item", type="function_call", name="read", call_id=id, arguments=json.dumps([self.text]))
        self.count(read)
        self.add("response_item", type="function_call_output", call_id=id, output=self.text.ljust(size))
        self.pending += size // 4

    def count(self, read):
        prompt, read = self.usage(read)
        self.total += prompt
        last = {"input_tokens": prompt, "cached_input_tokens": read, "output_tokens": 50}
        if self.ids:
            self.add("token_usage_record", response_id=f"resp_{self.new_id()}", usage=last)
        for _ in range(2):  # Codex repeats it whenever the rate limits change
            self.token_count(last)

    def token_count(self, last):
        info = {"total_token_usage": {"input_tokens": self.total}, "last_token_usage": last}
        self.add("event_msg", type="token_count", info=info)

    def compact(self):
        self.add("compacted", message="", replacement_history=[{"type": "compaction", "encrypted_content": self.text}])
        self.token_count({"input_tokens": 0, "output_tokens": 0, "total_tokens": HEAD})
        self.add("event_msg", type="context_compacted")
        self.emptied()

    def fork(self, **header):
        """It opens with a copy of this one's records, stamped with its own time."""
        fork = copy.deepcopy(self)
        fork.records, fork.clock = [], self.clock + 1
        fork.id = fork.new_id()
        fork.header(forked_from_id=self.id, **header)
        fork.records += [record | {"timestamp": fork.records[0]["timestamp"]} for record in self.records]
        return fork


class Gemini(AgentLog):
    program, version, branch, model, other_model = "Gemini CLI", None, None, "gemini-2.5-pro", "gemini-2.5-flash"

    def __init__(self, parent=None, **options):
        super().__init__(**options)
        self.path = f".gemini/tmp/shop/chats/{f'{parent.id}/' if parent else 'session-'}{self.id}.jsonl"
        self.records.append({"sessionId": self.id, "projectHash": "0" * 64, "kind": "subagent" if parent else "main"})

    def add(self, type, **fields):
        self.records.append(message := {"id": self.new_id(), "timestamp": self.now(), "type": type, **fields})
        self.records.append({"$set": {"lastUpdated": message["timestamp"]}})
        return message

    def user(self):
        return self.add("user", content=[{"text": self.text}])

    def reply(self, read=None):
        prompt, read = self.usage(read)
        tokens = {"input": prompt, "cached": read, "output": 40, "thoughts": 10}
        return self.add("gemini", content=self.text, tokens=tokens, model=self.model)

    def tool(self, size=8_000, read=None):
        use = {"id": self.new_id(), "name": "read"}
        result = [{"functionResponse": use | {"response": {"output": self.text.ljust(size)}}}]
        message = self.reply(read)
        self.records.append(message | {"toolCalls": [use | {"args": {"path": self.text}, "result": result}]})
        self.add("user", content=result)
        self.pending += size // 4

    def compact(self):
        removed = [record["id"] for record in self.records if "id" in record]
        self.add("user", content=[{"text": f"<state_snapshot>{self.text}</state_snapshot>"}])
        self.add("gemini", content=[{"text": self.text}])
        self.records.append({"$patch": {"removeIds": removed}})
        self.emptied()

    def document(self):
        """As older versions wrote it."""
        messages = {record["id"]: record for record in self.records if "id" in record}
        return json.dumps(self.records[0] | {"messages": [*messages.values()]}, indent=2)


class OpenCode(AgentLog):
    program, version, branch, model, other_model = "OpenCode", "1.19.5", None, "claude-sonnet-4-6", "claude-opus-4-6"
    path = ".local/share/opencode/opencode.db"

    def __init__(self, parent=None, **options):
        super().__init__(**options)
        self.id, self.parent = f"ses_{self.id}", parent and parent.id
        self.provider, self.mode = "anthropic", "build"

    def add(self, role, *parts, **info):
        self.clock += 1
        time = {"created": int(self.clock * 1000), "completed": int(self.clock * 1000) + 500}
        self.records.append({"info": {"role": role, "time": time, **info}, "parts": list(parts)})

    def user(self):
        self.add("user", {"type": "text", "text": self.text})

    def reply(self, read=None, *parts, **info):
        prompt, read = self.usage(read)
        tokens = {"input": 0, "output": 40, "reasoning": 10, "cache": {"read": read, "write": prompt - read}}
        info = {"providerID": self.provider, "modelID": self.model, "mode": self.mode, "tokens": tokens} | info
        repeat = {"type": "step-finish", "tokens": tokens}
        self.add("assistant", {"type": "text", "text": self.text}, *parts, repeat, **info)

    def tool(self, size=8_000, read=None):
        state = {"input": {"path": self.text}, "output": self.text.ljust(size)}
        self.reply(read, {"type": "tool", "tool": "read", "state": state})
        self.pending += size // 4

    def compact(self):
        self.add("user", {"type": "compaction", "auto": True})
        self.cached, self.pending = 0, 3_000
        self.reply(summary=True, mode="compaction")
        self.emptied()

    def fork(self):
        fork = copy.deepcopy(self)
        fork.id = f"ses_{fork.new_id()}"
        return fork

    @property
    def info(self):
        place = {"projectID": "p", "directory": "/home/dev/shop", "title": self.text}
        return {"id": self.id, "parentID": self.parent, "version": self.version, **place}

    def rows(self):
        """Each message's id, the message, and its parts by id."""
        for number, record in enumerate(self.records):
            id = f"msg_{self.id}_{number:04}"
            yield id, record["info"], {f"prt_{id}_{n}": part for n, part in enumerate(record["parts"])}

    def connect(self, home):
        (path := home / self.path).parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(path)
        db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS session (id PRIMARY KEY, parent_id, directory, title, version, time_created);
            CREATE TABLE IF NOT EXISTS message (id PRIMARY KEY, session_id, time_created, time_updated, data);
            CREATE TABLE IF NOT EXISTS part (id PRIMARY KEY, message_id, session_id, data);
            CREATE INDEX IF NOT EXISTS message_session_time_created_id_idx ON message (session_id, time_created, id);
            CREATE INDEX IF NOT EXISTS part_session_idx ON part (session_id);
            CREATE TABLE IF NOT EXISTS credential (value);
        """)
        return db

    def save(self, home):
        with closing(self.connect(home)) as db, db:
            db.execute("INSERT INTO credential VALUES (?)", [self.text])
            session = self.id, self.parent, "/home/dev/shop", self.text, self.version, self.clock
            db.execute("INSERT OR IGNORE INTO session VALUES (?, ?, ?, ?, ?, ?)", session)
            for id, info, parts in self.rows():
                times = info["time"]["created"], max(info["time"].values())
                db.execute("REPLACE INTO message VALUES (?, ?, ?, ?, ?)", (id, self.id, *times, json.dumps(info)))
                for part_id, part in parts.items():
                    db.execute("REPLACE INTO part VALUES (?, ?, ?, ?)", (part_id, id, self.id, json.dumps(part)))
        return home / self.path

    def save_files(self, home):
        """As version 1.1 did."""
        files = {f"session/p/{self.id}": self.info}
        for id, info, parts in self.rows():
            files |= {f"message/{self.id}/{id}": info} | {f"part/{id}/{name}": part for name, part in parts.items()}
        for name, content in files.items():
            (path := home / f".local/share/opencode/storage/{name}.json").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content, indent=2))

    def export(self):
        return json.dumps({"info": self.info, "messages": self.records}, indent=2)

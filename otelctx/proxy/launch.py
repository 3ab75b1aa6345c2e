"""A command that is about to start, and the changes that point it at the proxy."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from otelctx.proxy.relay import Proxy, Rewrite


@dataclass
class Launch:
    proxy: Proxy
    program: list[str]  # such as ["codex"] or ["npx", "@openai/codex"]
    arguments: list[str]
    environment: dict[str, str]
    warnings: list[str] = field(default_factory=list)

    def variable(self, name: str) -> str:
        return self.environment.get(name, "").strip()

    def is_on(self, name: str) -> bool:
        """Whether a variable has a value other than false, in the environment or else in a .env file."""
        return value != "false" if (value := self.variable(name)) else _dotenv_that_sets(name) is not None

    def options(self, *spellings: str) -> list[tuple[int, str]]:
        """Each value that the arguments give an option, with the position just after it."""
        found = []
        for position, word in enumerate(self.arguments):
            if word == "--":
                break
            if position and self.arguments[position - 1] in spellings:
                found.append((position + 1, word))
            elif joined := re.fullmatch(r"(--[\w-]+)=(.*)|(-\w)=?(.+)", word, re.DOTALL):
                name, value = (joined[1], joined[2]) if joined[1] else (joined[3], joined[4])
                if name in spellings:
                    found.append((position + 1, value))
        return found

    def route(self, name: str, default: str, rewrite: Rewrite | None = None) -> None:
        """Point a base-URL variable at the proxy, which forwards to what it named, or else to the default."""
        self.environment[name] = self.proxy.route(name, self.variable(name) or default, rewrite)

    def route_unless_in_dotenv(self, name: str, default: str, rewrite: Rewrite | None = None) -> None:
        """A variable overrides a .env file, so setting it could send the vendor calls that were meant for a gateway.

        Nor can the proxy forward to the file's URL: the command may have good reason not to trust that file.
        """
        if not self.variable(name) and (file := _dotenv_that_sets(name)):
            self.leave_direct(name, f"{file} sets it. Export it in the shell instead")
        else:
            self.route(name, default, rewrite)

    def leave_direct(self, what: str, reason: str) -> None:
        self.warnings.append(f"otelctx: calls to {what} did not go through the proxy: {reason}.")


def _dotenv_that_sets(name: str) -> Path | None:
    folders = [Path.cwd(), *Path.cwd().parents, Path.home()]
    files = (folder / file for folder in folders for file in (".env", ".env.local", ".gemini/.env"))
    setting = re.compile(rf"^[ \t]*(export[ \t]+)?{name}[ \t]*[=:][ \t\"']*(?!false)[\w$]", re.MULTILINE)
    return next((file for file in files if setting.search(read_config(file))), None)


def read_config(file: Path) -> str:
    """Empty if the command could not read it either. A pipe, as secret managers mount, is left for the command."""
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
    except OSError:
        return ""

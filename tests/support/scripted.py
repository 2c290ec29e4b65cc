"""A loopback model provider that speaks OpenAI's and Anthropic's wire formats from a script."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-scripted-0123456789abcdef"
MODELS = {"openai": "openai/gpt-4o", "anthropic": "anthropic/claude-sonnet-4-5"}


@dataclass
class Say:
    """A reply. Each call is (name, arguments); arguments given as text are sent as they are."""

    calls: list = field(default_factory=list)
    text: str = ""
    tokens: int = 1000


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    retry_after: str | None = "0"


@dataclass
class Hang:
    """Send nothing, or trickle spaces, until the next request comes; then answer with `late`."""

    late: Say = field(default_factory=Say)
    trickle: bool = False


def call(name, **arguments):
    return name, arguments


def openai_body(say, number):
    calls = [
        {
            "id": f"call_{number}_{i}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for i, (name, given) in enumerate(say.calls)
    ]
    message = {"role": "assistant", "content": say.text or None} | ({"tool_calls": calls} if calls else {})
    return {
        "id": f"reply{number}",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": say.tokens,
            "completion_tokens": 50,
            "total_tokens": say.tokens + 50,
            "prompt_tokens_details": {"cached_tokens": 400},
        },
    }


def anthropic_body(say, number):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": f"signed{number}"}]
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{number}_{i}", "name": name, "input": given}
        for i, (name, given) in enumerate(say.calls)
    ]
    return {
        "id": f"reply{number}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if say.calls else "end_turn",
        "usage": {"input_tokens": say.tokens - 400, "cache_read_input_tokens": 400, "output_tokens": 50},
    }


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(messages):
    parts = (block for message in messages for block in blocks(message))
    return "\n".join(text_of([b]) if b["type"] == "tool_result" else b.get("text", "") for b in parts)


def news(request):
    """The messages since the model last spoke."""
    roles = [message["role"] for message in request["messages"]]
    return request["messages"][len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0 :]


def image_count(messages):
    return sum(block["type"] in ("image", "image_url") for message in messages for block in blocks(message))


def unanswered(request):
    """Tool calls without a result, which real providers refuse."""
    asked, answered = set(), set()
    for message in request["messages"]:
        asked |= {tool_call["id"] for tool_call in message.get("tool_calls", [])}
        asked |= {block["id"] for block in blocks(message) if block["type"] == "tool_use"}
        answered |= {message.get("tool_call_id")} | {block.get("tool_use_id") for block in blocks(message)}
    return asked - answered


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.changed:
            server.requests.append(request)
            number = len(server.requests)
            server.changed.notify_all()
        step = Fail(400, "a tool call has no result") if unanswered(request) else server.script(request)
        with suppress(OSError):
            self.answer(step, number, request["model"])

    def answer(self, step, number, model):
        server = self.server
        if isinstance(step, Fail):
            self.start(step.status, step.retry_after)
            error = {"type": "error", "error": {"type": "scripted", "message": step.message}}
            self.wfile.write(json.dumps(error).encode())
            return
        trickle = isinstance(step, Hang) and step.trickle
        if trickle:
            self.start(200)
        while isinstance(step, Hang):
            with server.changed:
                if server.changed.wait_for(lambda: server.closing or len(server.requests) > number, 0.05):
                    step = step.late
            if trickle:
                self.wfile.write(b" ")
        if not trickle:
            self.start(200)
        body = anthropic_body if self.path.endswith("/messages") else openai_body
        self.wfile.write(json.dumps(body(step, number) | {"model": model}).encode())

    def start(self, status, retry_after=None):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        if retry_after is not None:
            self.send_header("retry-after", retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


def in_turn(*steps):
    """A script that gives each step once, and the last for ever."""
    waiting = list(steps)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]


@contextmanager
def provider(script, monkeypatch):
    """Serve `script(request) -> Say | Fail | Hang`, point litellm at it, and yield the requests so far."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.script, server.requests, server.changed, server.closing = script, [], threading.Condition(), False
    url = f"http://127.0.0.1:{server.server_port}"
    for name in "OPENAI", "ANTHROPIC":
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
        monkeypatch.setenv(f"{name}_API_BASE", url)
        monkeypatch.setenv(f"{name}_BASE_URL", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server.requests
    finally:
        server.closing = True
        server.shutdown()
        server.server_close()

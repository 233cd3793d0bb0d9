"""A scripted model on loopback, for real agent programs. It speaks Anthropic's, OpenAI's and Google's APIs.

Asked for one of `EDITS`, it has the agent write that text to `PAGE`, and then gives `ANSWER`. Given `calls`, it has
claude or codex make those tool calls instead, one after another.
"""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support.host import serving

PAGE = "pricing.html"
EDITS = {"mention the free tier": "There is a free tier for everyone.", "shorter, please": "Free tier."}
ANSWER = "I **edited** the page."

_ids = count()


def _wanted(history):
    """The text for the latest request, and whether a tool call has written it yet."""
    text = json.dumps(history)
    request = max(EDITS, key=text.rfind)
    return EDITS[request], EDITS[request] in text[text.rfind(request) :]


def _claude_edit(body, folder):
    text, written = _wanted(body["messages"])
    last = json.dumps([message for message in body["messages"] if message["role"] == "assistant"][-1:])
    tool, given = ("Write", {"content": f"{text}\n"}) if '"Read"' in last else ("Read", {})
    return None if written else (tool, {"file_path": str(folder / PAGE), **given})


def _codex_edit(body, folder):
    text, written = _wanted(body["input"])
    patch = f"*** Begin Patch\n*** Update File: {PAGE}\n@@\n-{(folder / PAGE).read_text()}+{text}\n*** End Patch"
    return None if written else ("apply_patch", patch)


def _messages(body, folder, calls):
    working = any(tool["name"] == "Write" for tool in body.get("tools", ()))
    if call := working and (next(calls, None) if calls else _claude_edit(body, folder)):
        block, stop = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": call[0], "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": ANSWER}, "end_turn"
    usage = {"input_tokens": 9000, "output_tokens": 500}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(body, folder, calls):
    match next(calls, None) if calls else _codex_edit(body, folder):
        case (tool, str(text)):
            item = {"type": "custom_tool_call", "name": tool, "call_id": f"call_{next(_ids)}", "input": text}
        case (tool, given):
            item = {"type": "function_call", "name": tool, "call_id": f"call_{next(_ids)}"}
            item["arguments"] = json.dumps(given)
            if tool.startswith("mcp__"):
                item["namespace"], _, item["name"] = tool.rpartition("__")
        case None:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    response = {"id": f"resp_{next(_ids)}"}
    usage = {"input_tokens": 9000, "output_tokens": 500, "total_tokens": 9500}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def _completion(body):
    content = f"{ANSWER}\n\n{PAGE}\n```\n{_wanted(body['messages'])[0]}\n```\n"
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": content}}
    return {"id": "chat", "object": "chat.completion", "created": 0, "model": body["model"], "choices": [choice]}


def _generation(body, folder):
    text, written = _wanted(body["contents"])
    call = {"name": "write_file", "args": {"file_path": str(folder / PAGE), "content": f"{text}\n"}}
    content = {"role": "model", "parts": [{"text": ANSWER} if written else {"functionCall": call}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


@contextmanager
def model_server(folder, calls=()):
    """Yield its address, and the list of the bodies that it has been sent. `folder` is where the agent works."""
    requests, remaining = [], iter(calls)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requests.append(body)
            path = self.path.partition("?")[0]
            if script := {"/v1/messages": _messages, "/v1/responses": _responses}.get(path):
                events = script(json.loads(body), folder, remaining if calls else None)
                self._send(
                    "text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
                )
            elif path.endswith(":streamGenerateContent"):
                self._send("text/event-stream", f"data: {json.dumps(_generation(json.loads(body), folder))}\n\n")
            elif path == "/v1/chat/completions":
                self._send("application/json", json.dumps(_completion(json.loads(body))))
            else:
                self.send_error(404)

        def _send(self, kind, text):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}", requests

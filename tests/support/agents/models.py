"""Stand-ins for OpenAI's Responses API and the Gemini API, scripted as `ModelStandin` is."""

import json
import time
import uuid
from urllib.parse import urlsplit

from support.model_standin import ModelStandin, Request, _Handler


class _Translated(ModelStandin):
    """A subclass says which paths it serves, and how its requests and answers are spelled."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _TranslatingHandler


class _TranslatingHandler(_Handler):
    def do_POST(self):
        model, path = self.server, urlsplit(self.path).path
        if not path.endswith(model.paths):
            return self._error(404, "not_found_error", f"no route for {path}")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(time.time(), "POST", path, self.headers["thread-id"], model.read(body))
        model.record(request)
        if model.fail_on and model.fail_on in request.new_text:
            return self._error(400, "invalid_request_error", "refused by the stand-in")
        events = model.write(model.answer(request)["content"][0])
        if path.endswith(":generateContent"):
            return self._send(200, json.dumps(events[0]))
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self._send(200, stream, "text/event-stream")


def _message(role, *blocks):
    return {"role": role, "content": list(blocks)}


def _text(text):
    return {"type": "text", "text": text}


def _result(call_id, text):
    return {"type": "tool_result", "tool_use_id": call_id, "content": text}


def _joined(content):
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


class ResponsesStandin(_Translated):
    paths = ("/responses",)

    def read(self, body):
        items = body["input"]
        messages = []
        for item in items:
            if item.get("role") == "assistant" or item.get("type", "").endswith("_call"):
                messages.append(_message("assistant"))
            elif "output" in item:
                result = _result(item.get("call_id"), _joined(item["output"]))
                messages.append(_message("user", result))
            elif "content" in item:
                messages.append(_message("user", _text(_joined(item["content"]))))
        tools = body.get("tools") or [tool for item in items for tool in item.get("tools", ())]
        for_title = "thread_title" in json.dumps(body.get("client_metadata"))
        return {"messages": messages, "tools": [] if for_title else tools, "input": items}

    def write(self, block):
        if block["type"] == "text":
            content = [{"type": "output_text", "text": block["text"]}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif block["name"] == "exec":
            item = {"type": "custom_tool_call", "name": "exec", "input": block["input"]["code"]}
        else:
            namespace, _, name = block["name"].rpartition(".")
            item = {"type": "function_call", "namespace": namespace or None, "name": name}
            item["arguments"] = json.dumps(block["input"])
        if "id" in block:
            item["call_id"] = block["id"]
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        response = {"id": f"resp_{uuid.uuid4().hex}", "usage": usage}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class GeminiStandin(_Translated):
    paths = (":generateContent", ":streamGenerateContent")

    def read(self, body):
        messages = []
        for content in body.get("contents", ()):
            if content.get("role") == "model":
                messages.append(_message("assistant"))
            else:
                messages.append(_message("user", *map(self._block, content["parts"])))
        return {"messages": messages, "tools": body.get("tools")}

    def _block(self, part):
        if "functionResponse" not in part:
            return _text(part.get("text", ""))
        result = part["functionResponse"]
        call_id = result.get("id", "").rpartition("__")[2]
        return _result(call_id, "\n".join(map(str, result["response"].values())))

    def write(self, block):
        if block["type"] == "text":
            part = {"text": block["text"]}
        else:
            call = {"id": block["id"], "name": block["name"], "args": block["input"]}
            part = {"functionCall": call}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 1, "totalTokenCount": 2}
        return [{"candidates": [candidate], "usageMetadata": usage}]

"""Loopback stand-ins for the services that Headway talks to."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from headway.agents.backends.endpoint import GREETING


@contextmanager
def serving(answer):
    """Yield the URL of a server that replies with answer(request, body) -> (status, content[, headers])."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            status, content, *headers = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
                self.send_header(name, str(value))
            with suppress(ConnectionError):  # the client gave up
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = reply

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:  # A server that is left running spins on its closed socket, and slows every later test.
            server.shutdown()


def example_of(schema, text, root=None):
    """A value that fits a JSON schema."""
    root = root or schema
    if "$ref" in schema:
        return example_of(root["$defs"][schema["$ref"].rpartition("/")[2]], text, root)
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: example_of(part, f"{name} {text}", root) for name, part in schema["properties"].items()}
    if schema["type"] == "array":
        return [example_of(schema["items"], text, root)] * schema.get("minItems", 1)
    return {"string": text, "integer": min(2, schema.get("maximum", 2)), "boolean": True}[schema["type"]]


def events(pieces, ends=True, usage=None):
    choices = [{"delta": {"content": piece}} for piece in pieces] + [{"delta": {}, "finish_reason": "stop"}] * ends
    chunks = [{"choices": [choice]} for choice in choices]
    if usage:
        chunks.append({"choices": [], "usage": usage})
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()


class ChatServer:
    """An OpenAI-compatible endpoint. `script(request, title)` may return an answer, or a whole (status, body).

    The greeting with which Headway tries an endpoint is answered apart, and is not among the `requests`.
    """

    def __init__(self):
        self.requests, self.keys, self.script = [], set(), lambda request, title: None

    def __call__(self, handler, body):
        request = json.loads(body)
        if request["messages"] == GREETING.chat():
            return 200, {"choices": [{"message": {"content": "Hello."}}]}, {"Content-Type": "application/json"}
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
        request["title"], request["text"] = schema["title"] if schema else "text", json.dumps(request["messages"])
        self.requests.append(request)
        self.keys.add(handler.headers["Authorization"])
        answer = self.script(request, request["title"])
        if isinstance(answer, tuple):
            return *answer, {"Content-Type": "application/json", "retry-after-ms": 1}
        if answer is None:
            mark = hashlib.sha1(request["text"].encode()).hexdigest()[:8]
            answer = example_of(schema, mark) if schema else f"Said {mark}."
        message = {"role": "assistant", "content": answer if isinstance(answer, str) else json.dumps(answer)}
        usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
        if request.get("stream"):
            wants_usage = request.get("stream_options", {}).get("include_usage")
            stream = events(re.findall(r"\s*\S+", answer), usage=usage if wants_usage else None)
            return 200, stream, {"Content-Type": "text/event-stream"}
        return (
            200,
            {"choices": [{"index": 0, "message": message}], "usage": usage},
            {"Content-Type": "application/json"},
        )


class Hub:
    """As much of the Hugging Face Hub as pushing and downloading a model use."""

    TOKEN = "hf_tokenfortests"

    def __init__(self):
        self.repos, self.private, self.blobs = {}, {}, {}
        self.role = "write"
        self.refuse_commits = 0

    def revision(self, repo):
        return hashlib.sha1(repr(sorted(self.repos[repo].items())).encode()).hexdigest()

    def __call__(self, request, body):
        path, url = request.path.partition("?")[0], f"http://{request.headers['Host']}"
        if path.startswith("/blobs/"):
            self.blobs[path.removeprefix("/blobs/")] = body
            return 200, {}
        if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            return 401, {"error": "Invalid credentials"}
        if path == "/api/whoami-v2":
            return 200, {"name": "someone", "auth": {"accessToken": {"role": self.role}}}
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization']}/{asked['name']}"
            status = 409 if repo in self.repos else 200
            self.repos.setdefault(repo, {})
            self.private.setdefault(repo, asked.get("visibility") == "private" or bool(asked.get("private")))
            return status, {"url": f"{url}/{repo}"}
        repo, action = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/.]+)(?:\.git)?/?(.*)", path).groups()
        if repo not in self.repos:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        return self._in_repository(repo, action, body, url)

    def _in_repository(self, repo, action, body, url):
        files = self.repos[repo]
        if action in ("", "auth-check/write") or action.startswith("revision/"):
            siblings = [{"rfilename": name} for name in files]
            return 200, {"id": repo, "private": self.private[repo], "sha": self.revision(repo), "siblings": siblings}
        if re.fullmatch("tree/[^/]+", action):
            return 200, [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
        if action.startswith("preupload/"):
            modes = {
                f["path"]: "lfs" if f["path"].endswith(".safetensors") else "regular" for f in json.loads(body)["files"]
            }
            return 200, {
                "files": [{"path": name, "uploadMode": mode, "shouldIgnore": False} for name, mode in modes.items()]
            }
        if action == "info/lfs/objects/batch":
            objects = json.loads(body)["objects"]
            return 200, {"objects": [o | {"actions": {"upload": {"href": f"{url}/blobs/{o['oid']}"}}} for o in objects]}
        if action.startswith("commit/"):
            return self._commit(repo, body, url)
        name = action.split("/", 2)[-1]
        headers = {"X-Repo-Commit": self.revision(repo)}
        if action.startswith("resolve/") and name in files:
            return 200, files[name], headers | {"ETag": hashlib.sha1(files[name]).hexdigest()}
        return 404, {}, headers | {"X-Error-Code": "EntryNotFound"}

    def _commit(self, repo, body, url):
        if self.refuse_commits:
            self.refuse_commits -= 1
            return 400, {"error": "the connection was cut"}
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                self.repos[repo][value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                self.repos[repo][value["path"]] = self.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del self.repos[repo][value["path"]]
        return 200, {"commitUrl": f"{url}/{repo}/commit/{self.revision(repo)}", "commitOid": self.revision(repo)}

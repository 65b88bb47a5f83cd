"""A stand-in for the Hugging Face Hub on loopback: accounts, repositories, uploads and downloads.

Import the `hub` fixture into a test module. It points this process and its children at the server.
"""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

USER, TEAM = "researcher", "lab"
TOKEN = "hf_" + "w" * 34
COMMIT = "c" * 40
_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # {id: {path: bytes}}
        self.private = set()
        self.gated = set()  # anyone may list their files and read their cards, but no more
        self.branches = {}  # {(id, branch): {path: bytes}}, for all but main
        self.faults = {}  # {part of a path: [a status, or None to hang up, for each next request]}
        self.rights = {"role": "write"}  # of TOKEN
        self.refuse_commits = False
        self.answering = threading.Event()  # clear it, and requests hang
        self.answering.set()
        self.requests = []
        self.large_files = {}

    def handle_error(self, request, client_address):
        if self.answering.is_set():
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(f"{self.command} {path}")
        if not hub.answering.is_set():
            hub.answering.wait(60)
            return None
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        for part, faults in hub.faults.items():
            if part in path and faults:
                status = faults.pop(0)
                return status and self.reply({"error": "Try later"}, status)
        routes = {
            "/api/whoami-v2": self.whoami,
            "/api/validate-yaml": lambda: self.reply({}),
            "/api/repos/create": self.create,
            f"/api/models/{_REPO}(?:/revision/(?P<revision>.+))?": self.describe,
            f"/api/models/{_REPO}/auth-check": lambda repo: self.reply({}),
            f"/api/models/{_REPO}/branch/(?P<branch>.+)": self.branch,
            f"/api/models/{_REPO}/tree/(?P<branch>.+)": self.tree,
            f"/api/models/{_REPO}/preupload/.+": self.preupload,
            f"/api/models/{_REPO}/commit/(?P<branch>.+)": self.commit,
            rf"/{_REPO}\.git/info/lfs/objects/batch": self.batch,
            r"/large/(?P<oid>\w+)": self.store,
            f"/{_REPO}/resolve/[^/]+/(?P<name>.+)": self.download,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                repo = match.groupdict().get("repo")
                is_open = route in (self.describe, self.tree) or path.endswith("/README.md")
                if repo in hub.gated and not is_open:
                    return self.refuse(403, "GatedRepo")
                if repo and repo not in hub.repos:
                    return self.refuse(404, "RepoNotFound")
                writes = self.command == "POST" or route == self.whoami
                if writes and self.headers.get("Authorization") != f"Bearer {TOKEN}":
                    return self.refuse(401, "InvalidToken")
                return route(**match.groupdict())
        return self.refuse(404, "EntryNotFound")

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def whoami(self):
        auth = {"accessToken": self.server.rights}
        self.reply({"name": USER, "orgs": [{"name": TEAM}], "auth": auth})

    def create(self):
        request = json.loads(self.body)
        repo = f"{request['organization']}/{request['name']}"
        known = repo in self.server.repos
        if not known and (request.get("private") or request.get("visibility") == "private"):
            self.server.private.add(repo)
        self.server.repos.setdefault(repo, {})
        self.reply({"url": f"{self.server.url}/{repo}"}, 409 if known else 200)

    def describe(self, repo, revision):
        if revision not in (None, "main", "v1", COMMIT):
            return self.refuse(404, "RevisionNotFound")
        files = [{"rfilename": name} for name in self.server.repos[repo]]
        access = {
            "private": repo in self.server.private,
            "gated": repo in self.server.gated and "manual",
        }
        return self.reply({"id": repo, "sha": COMMIT, "siblings": files, **access})

    def branch(self, repo, branch):
        known = (repo, branch) in self.server.branches
        self.server.branches.setdefault((repo, branch), dict(self.server.repos[repo]))
        self.reply({}, 409 if known else 200)

    def tree(self, repo, branch):
        files = self.server.branches.get((repo, branch), self.server.repos[repo]).items()
        self.reply([{"type": "file", "path": p, "size": len(d), "oid": _oid(d)} for p, d in files])

    def preupload(self, repo):
        files = json.loads(self.body)["files"]
        for file in files:
            large = file["path"].endswith((".safetensors", ".gguf"))
            file.update(uploadMode="lfs" if large else "regular", shouldIgnore=False)
        self.reply({"files": files})

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for entry in objects:
            entry["actions"] = {"upload": {"href": f"{self.server.url}/large/{entry['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def store(self, oid):
        self.server.large_files[oid] = self.body
        self.reply({})

    def commit(self, repo, branch):
        if self.server.refuse_commits:
            return self.refuse(500, "Broken")
        if branch != "main" and (repo, branch) not in self.server.branches:
            return self.refuse(404, "RevisionNotFound")
        files = self.server.branches.get((repo, branch), self.server.repos[repo])
        for entry in map(json.loads, self.body.splitlines()):
            value = entry["value"]
            if entry["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif entry["key"] == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            elif entry["key"] == "deletedFile":
                del files[value["path"]]
        url = f"{self.server.url}/{repo}/commit/{COMMIT}"
        return self.reply({"commitUrl": url, "commitOid": COMMIT})

    def download(self, repo, name):
        if (data := self.server.repos[repo].get(name)) is None:
            return self.refuse(404, "EntryNotFound")
        return self.reply(data, headers={"X-Repo-Commit": COMMIT, "ETag": f'"{_oid(data)}"'})

    def refuse(self, status, code):
        self.reply({"error": code}, status, {"X-Error-Code": code})

    def reply(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def _oid(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    from huggingface_hub import constants

    server, home = Hub(), tmp_path_factory.mktemp("hub")
    settings = {
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_OFFLINE": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv(name, str(value))
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr("gpudeck.backends.protocol.hub_retries.WAITS", (0, 0, 0))
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    for name, value in ("HF_ENDPOINT", server.url), ("HF_TOKEN", TOKEN), ("HF_HOME", str(home)):
        monkeypatch.setenv(name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.answering.set()
    server.shutdown()
    server.server_close()

"""What is on the other side of a daemon: an RTSP server with cameras, a broker, and a web server."""

import base64
import getpass
import hashlib
import json
import signal
import subprocess
import threading
import time
from contextlib import AbstractContextManager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from daemon_rig import free_port, is_listening, until

QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# After a stall, a publisher sends all that it owes at once.
PATIENT_MEDIAMTX = {"readTimeout": "600s", "writeTimeout": "600s", "writeQueueSize": 1 << 15}


class RtspServer(AbstractContextManager):
    """mediamtx. Paths that begin with `locked` need the password, as user `viewer`."""

    def __init__(self, folder, password="-"):
        self.port = free_port()
        self._publishers = {}
        hashed = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
        anyone = [{"action": "publish"}, {"action": "read", "path": "~^([^l]|l[^o]).*$"}]
        config = dict.fromkeys(["api", "metrics", "rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            **PATIENT_MEDIAMTX,
            "authInternalUsers": [
                {"user": "any", "permissions": anyone},
                {"user": "viewer", "pass": hashed, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
        }
        (folder / "mediamtx.yml").write_text(yaml.safe_dump(config))
        self._process = subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder, **QUIET)
        until(lambda: is_listening(self.port))

    def __exit__(self, *_):
        for process in (*self._publishers.values(), self._process):
            process.kill()
            process.wait()

    def url(self, path):
        return f"rtsp://127.0.0.1:{self.port}/{path}"

    def publish(self, path, clip):
        self.kill(path)
        command = ["ffmpeg", "-re", "-stream_loop", "-1", "-i", clip, "-c", "copy"]
        command += ["-f", "rtsp", "-rtsp_transport", "tcp", self.url(path)]
        self._publishers[path] = subprocess.Popen(command, **QUIET)
        return self.url(path)

    def kill(self, path):
        if process := self._publishers.pop(path, None):
            process.kill()
            process.wait()

    def stall(self, path):
        """The connections stay open, and nothing comes."""
        self._publishers[path].send_signal(signal.SIGSTOP)


class Broker(AbstractContextManager):
    """Mosquitto, with a subscriber whose session it keeps across a restart."""

    def __init__(self, folder, password=None, rules=None):
        self.port = free_port()
        self.messages = []
        self._config = folder / "mosquitto.conf"
        settings = [f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "max_queued_messages 0"]
        settings += [
            "persistence true",
            f"persistence_location {folder}/",
            f"allow_anonymous {not password}".lower(),
        ]
        self._client = Client(CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        if password:
            (folder / "passwords").write_text(f"keyhop:{password}\n")
            subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True, **QUIET)
            settings.append(f"password_file {folder}/passwords")
            self._client.username_pw_set("keyhop", password)
        if rules:
            (folder / "rules").write_text(rules)
            settings.append(f"acl_file {folder}/rules")
        self._config.write_text("\n".join(settings) + "\n")
        self.start()
        subscribed = threading.Event()
        self._client.on_message = lambda *call: self.messages.append(
            (call[2].topic, call[2].payload.decode())
        )
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.reconnect_delay_set(1, 1)
        self._client.connect("127.0.0.1", self.port)
        self._client.subscribe("#", qos=1)
        self._client.loop_start()
        until(subscribed.is_set)

    def __exit__(self, *_):
        self._client.disconnect()
        self.stop()
        self._client.loop_stop()

    def start(self):
        self._process = subprocess.Popen(["mosquitto", "-c", self._config], **QUIET)
        until(lambda: is_listening(self.port))

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def events(self):
        return [json.loads(body) for topic, body in list(self.messages) if topic.endswith("/events")]


class WebServer(AbstractContextManager):
    """Takes webhooks, and answers a GET from `pages`: a path's content type, and its bytes or their maker."""

    def __init__(self, pages=None, login=None):
        self.status, self.delay = 204, 0
        self.posts, self.gets = [], []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                event, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), outer.status
                time.sleep(outer.delay)
                if status < 300:
                    outer.posts.append((self.headers, event))
                self.send_response(status)
                self.end_headers()

            def do_GET(self):
                outer.gets.append(self.path)
                if (
                    login
                    and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}"
                ):
                    self.send_response(401)
                    self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                    return self.end_headers()
                kind, pieces = pages[self.path.partition("?")[0]]
                self.send_response(200)
                self.send_header("Content-Type", kind)
                if isinstance(pieces, bytes):
                    self.send_header("Content-Length", len(pieces))
                self.end_headers()
                with suppress(OSError):
                    for piece in [pieces] if isinstance(pieces, bytes) else pieces():
                        self.wfile.write(piece)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def events(self):
        """Each once, as a receiver takes them: a post whose answer was not heard is sent again."""
        return list({event["id"]: event for _, event in list(self.posts)}.values())

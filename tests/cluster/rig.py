"""Redis, two workers and nginx as real processes on loopback."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests import peers

NGINX_SITE = Path(__file__).parents[2] / "docs" / "nginx.conf"
WORKER = Path(__file__).with_name("worker.py")


class Program:
    def __init__(self, port, *command):
        self.port, self._command = port, [str(part) for part in command]
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        return self

    def wait(self):
        peers.wait_for_port(self.port, self.process)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


class Rig:
    def __init__(self, folder, worker_command=None):
        self.journal = folder / "journal"
        self.journal.touch()
        redis, front, *ports = (peers.free_port() for _ in range(4))
        self.url = f"http://127.0.0.1:{front}/mcp"
        self.redis_url = f"redis://127.0.0.1:{redis}"
        self.redis = Program(
            redis,
            *(peers.need("redis-server"), "--port", redis, "--bind", "127.0.0.1"),
            *("--save", "", "--dir", folder),
        )
        command = worker_command or (
            lambda port, url: (sys.executable, WORKER, port, url, self.journal)
        )
        self.workers = [Program(port, *command(port, self.redis_url)) for port in ports]
        site = NGINX_SITE.read_text()
        for documented, port in zip((8000, 8001, 8002), (front, *ports), strict=True):
            site = re.sub(rf":{documented}\b", f":{port}", site)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        config = folder / "nginx.conf"
        config.write_text(
            f"daemon off; master_process off; pid {folder}/nginx.pid;"
            f"events {{}} http {{ access_log off; {paths} {site} }}"
        )
        self.nginx = Program(front, peers.need("nginx"), "-e", folder / "nginx.log", "-c", config)

    def worker_with(self, pid):
        return next(worker for worker in self.workers if worker.process.pid == int(pid))

    def entries(self):
        return self.journal.read_text().splitlines()

    def ask_redis(self, *command):
        arguments = [peers.need("redis-cli"), "-p", str(self.redis.port), *command]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    @contextmanager
    def running(self):
        try:
            self.redis.start().wait()
            for program in [program.start() for program in (*self.workers, self.nginx)]:
                program.wait()
            yield self
        finally:
            for program in (self.nginx, *self.workers, self.redis):
                program.kill()

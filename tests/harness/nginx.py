"""nginx on loopback."""

import shutil

from .net import free_address
from .process import Process
from .web import Client

_CONFIG = """
daemon off;
{master}
pid nginx.pid;
error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    {temp_paths}
    {http}
    server {{
        listen {address};
        {server}
    }}
}}
"""


class Nginx(Process, Client):
    """`server` goes inside its one server block, and `http` beside it.

    `reload_command` and `check_command` are for others to run. With `master=False` it is a single
    process, which cannot reload but whose CPU time is that of the server.
    """

    def __init__(
        self, server: str, http: str = "", *, master: bool = True, core: int | None = None
    ) -> None:
        super().__init__(address=free_address(), core=core)
        # Started as root, nginx runs its workers as another user.
        self.folder.chmod(0o755)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        text = _CONFIG.format(
            master="" if master else "master_process off;",
            temp_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
            http=http,
            address=self.address,
            server=server,
        )
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        config = str(self.write("nginx.conf", text))
        command = [program, "-p", str(self.folder), "-e", "stderr", "-c", config]
        self.command = [*command]
        self.check_command = [*command, "-t"]
        self.reload_command = [*command, "-s", "reload"]

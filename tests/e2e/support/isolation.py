"""Linux namespaces that isolate tests from the host's network, mounts and inotify limit."""

import json
import os
import subprocess
from pathlib import Path

ISOLATED_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def has_only_loopback() -> bool:
    links = json.loads(subprocess.check_output(["ip", "-j", "link", "show", "up"]))
    return [link["ifname"] for link in links if link] == ["lo"]


def require_network_isolation() -> None:
    if not has_only_loopback():
        raise RuntimeError("a real client may run only in a network namespace whose only interface is loopback")


def is_in_single_user_namespace() -> bool:
    """Returns whether exactly one user ID is mapped, as after `unshare --map-root-user`."""
    return Path("/proc/self/uid_map").read_text().split()[2] == "1"


def build_isolation_prefix(variables: dict[str, str], *, isolate_network: bool, isolate_mounts: bool) -> list[str]:
    """Returns a command prefix that enters new namespaces, with an environment of `PATH`, `LANG` and `variables`."""
    environment = {"PATH": ISOLATED_PATH, "LANG": "C.UTF-8", **variables}
    prefix = ["env", "-i", *(f"{name}={value}" for name, value in environment.items()), "unshare"]
    # Root needs no user namespace for `--net`, and inside one it could not override other users' file permissions.
    if isolate_mounts or os.geteuid() != 0:
        prefix.append("--map-root-user")
    if isolate_mounts:
        prefix.append("--mount")
    if isolate_network:
        prefix += ["--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return prefix

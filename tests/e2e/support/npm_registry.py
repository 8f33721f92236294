"""An npm registry on loopback, so that npm resolves the platform packages as it will after publication."""

import json
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

MANIFEST_MEMBER = "package/package.json"


class SilentFileHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def read_manifest(package_path: Path) -> Any:
    with tarfile.open(package_path) as archive:
        manifest_file = archive.extractfile(MANIFEST_MEMBER)
        assert manifest_file
        return json.load(manifest_file)


class NpmRegistry(ThreadingHTTPServer):
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        super().__init__(("127.0.0.1", 0), partial(SilentFileHandler, directory=directory))
        self.directory = directory
        self.url = f"http://127.0.0.1:{self.server_port}"

    def publish_package(self, package_path: Path, version: str) -> None:
        """Repacks `package_path` as `version`, and makes that the package's only version."""
        manifest = read_manifest(package_path) | {"version": version}
        manifest["optionalDependencies"] = dict.fromkeys(manifest.get("optionalDependencies", ()), version)
        tarball_name = f"{manifest['name']}-{version}.tgz"
        tarball_path = self.directory / tarball_name
        tarball_path.parent.mkdir(exist_ok=True)  # A scoped name contains a directory.
        manifest_path = self.directory / "package.json"
        manifest_path.write_text(json.dumps(manifest))
        with tarfile.open(package_path) as source, tarfile.open(tarball_path, "w:gz", compresslevel=1) as destination:
            destination.add(manifest_path, MANIFEST_MEMBER)
            for member in source:
                if member.name != MANIFEST_MEMBER:
                    destination.addfile(member, source.extractfile(member))
        versions = {version: manifest | {"dist": {"tarball": f"{self.url}/{tarball_name}"}}}
        metadata = {"name": manifest["name"], "dist-tags": {"latest": version}, "versions": versions}
        (self.directory / manifest["name"]).write_text(json.dumps(metadata))

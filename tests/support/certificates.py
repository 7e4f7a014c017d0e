"""A private certificate authority and a certificate for localhost, made with openssl."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Certificates:
    authority: Path
    certificate: Path
    key: Path


def make_certificates(folder):
    """The certificate names `localhost` alone, so 127.0.0.1 serves as a wrong host name."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)

    def issue(name, *options):
        command = [
            *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-keyout", f"{name}.key", "-out", f"{name}.pem", *options),
        ]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("authority", "-addext", "keyUsage=critical,keyCertSign")
    issue(
        "localhost",
        *("-CA", "authority.pem", "-CAkey", "authority.key"),
        *("-addext", "subjectAltName=DNS:localhost"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
    )
    return Certificates(
        folder / "authority.pem", folder / "localhost.pem", folder / "localhost.key"
    )

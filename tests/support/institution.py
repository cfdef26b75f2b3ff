"""A certificate as an institution would issue it, made by OpenSSL: RSA, with an intermediate."""

import shutil
import subprocess

import pytest

from fedtutor_server.admin.folder import InstitutionCertificate


def institution_certificate(folder, host="localhost"):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder.mkdir(exist_ok=True)

    def make(name, issuer, *extensions):
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "90"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []
        command += [part for extension in extensions for part in ("-addext", extension)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    if not (folder / "root.pem").exists():
        make("root", None)
        make("middle", "root")
    make("leaf", "middle", f"subjectAltName=DNS:{host}", "basicConstraints=CA:FALSE")
    chain = folder / "chain.pem"
    chain.write_text((folder / "leaf.pem").read_text() + (folder / "middle.pem").read_text())
    return InstitutionCertificate(chain, folder / "leaf.key", folder / "root.pem")

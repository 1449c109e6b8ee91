"""A self-signed certificate for loopback."""

import subprocess


def write_certificate(folder):
    certificate, key = folder / "tls.crt", folder / "tls.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1"
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), names, *files], check=True, capture_output=True)
    return certificate, key

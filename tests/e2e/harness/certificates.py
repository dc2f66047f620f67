"""A throwaway certificate authority."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory = directory
        self.key = ec.generate_private_key(ec.SECP256R1())
        signs = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        identity = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())
        self.certificate = self._sign("ca", self.key, x509.BasicConstraints(True, None), signs, identity)

    def issue(self, name: str) -> tuple[Path, Path]:
        """A certificate for 127.0.0.1, good for a server or a client, and its key."""
        key, key_path = ec.generate_private_key(ec.SECP256R1()), self.directory / f"{name}.key"
        form = serialization.PrivateFormat.TraditionalOpenSSL
        key_path.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
        address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return self._sign(name, key, address, issuer), key_path

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> Path:
        now = datetime.now(UTC)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={common}") for common in ("ca", name))
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        path = self.directory / f"{name}.crt"
        path.write_bytes(builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return path

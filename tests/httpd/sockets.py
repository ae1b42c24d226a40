"""A bare HTTP client, for what httpx would refuse to send, and a certificate for loopback."""

import datetime
import ipaddress
import ssl
from contextlib import suppress

import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Raw:
    def __init__(self, stream):
        self.stream = stream
        self.send = stream.send_all
        self.close = stream.aclose
        self._buffer = b""

    @classmethod
    async def open(cls, port, data=b""):
        client = cls(await trio.open_tcp_stream("127.0.0.1", port))
        await client.send(data)
        return client

    async def until(self, marker):
        while marker not in self._buffer:
            data = await self.stream.receive_some()
            assert data, f"closed before {marker!r}, after {self._buffer!r}"
            self._buffer += data
        text, _, self._buffer = self._buffer.partition(marker)
        return text + marker

    async def rest(self):
        """Everything until the server closes."""
        parts = [self._buffer]
        async with self.stream:
            with suppress(trio.BrokenResourceError):
                async for data in self.stream:
                    parts.append(data)
        return b"".join(parts)


def tls_contexts(folder):
    """A server context for 127.0.0.1, and a client context that trusts it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = folder / "loopback.pem"
    secret = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(path)
    return server, ssl.create_default_context(cafile=path)

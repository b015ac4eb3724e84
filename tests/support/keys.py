"""Keys and DSSE's encoding, made with `cryptography` alone."""

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

PEM = serialization.Encoding.PEM


def new_key(file, key=None):
    """Write a private key, and return its public key."""
    key = key or Ed25519PrivateKey.generate()
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    file.write_bytes(key.private_bytes(PEM, *plain))
    spki = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(PEM, spki).decode()


def pae(payload_type, payload):
    """The bytes that DSSE signs."""
    kind = payload_type.encode()
    return b" ".join([b"DSSEv1", b"%d" % len(kind), kind, b"%d" % len(payload), payload])

"""Signs receipts with this machine's Ed25519 key, and checks signatures by public keys.

Its libraries are slow to load, so import this module only where it is used.
"""

import json
import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from securesystemslib import dsse
from securesystemslib.exceptions import UnverifiedSignatureError
from securesystemslib.signer import CryptoSigner, Signature, SSlibKey  # type: ignore[attr-defined]

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.base.files import locked, write_atomically
from relay.base.home import Home
from relay.base.settings import Settings
from relay.contracts import attestation

PUBLIC_KEY = re.compile(r"-----BEGIN PUBLIC KEY-----([\s\w+/=]*)-----END PUBLIC KEY-----")
HOW_TO_MAKE = "`openssl genpkey -algorithm ed25519` makes one"
PEM = serialization.Encoding.PEM


def signer(settings: Settings) -> CryptoSigner:
    """Load the key that the settings name, or else the home's own, which is made on first use."""
    return _load(settings)[1]


def public_key_text(settings: Settings) -> str:
    spki = serialization.PublicFormat.SubjectPublicKeyInfo
    return _load(settings)[0].public_key().public_bytes(PEM, spki).decode()


def sign(receipt: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the DSSE envelope of a sealed receipt."""
    envelope = dsse.Envelope(attestation.payload(receipt), attestation.PAYLOAD_TYPE, {})
    envelope.sign(signer(settings))
    return envelope.to_dict()


def read_public_keys(file: Path) -> list[SSlibKey]:
    """Read every PEM public key in a file. Other text, such as a machine's name, is ignored."""
    data = documents.read(file)
    text = data.decode(json.detect_encoding(data), "replace")
    if "PRIVATE KEY" in text:
        problem = "holds a private key; keep that secret, and give what `relay key` prints"
        raise InvalidInput(str(file), [problem])
    if not (bodies := PUBLIC_KEY.findall(text)):
        raise InvalidInput(str(file), ["holds no PEM public key; save what `relay key` prints"])
    return [_public_key(body, file) for body in bodies]


def signed_by(envelope: attestation.Envelope, keys: Sequence[SSlibKey]) -> str | None:
    """Return the id of the first of `keys` that signed the envelope, if any did.

    The library's own check goes by the envelope's key ids, which DSSE makes optional.
    """
    signed = dsse.Envelope(envelope.payload, envelope.payload_type, {}).pae()
    for key in keys:
        for signature in envelope.signatures:
            try:
                key.verify_signature(Signature(key.keyid, signature.sig.hex()), signed)
            except UnverifiedSignatureError:
                continue
            return key.keyid
    return None


def _public_key(body: str, file: Path) -> SSlibKey:
    try:
        key = serialization.load_der_public_key(b64decode(body))
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidInput(str(file), ["holds a damaged public key; copy it again"]) from None
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput(str(file), ["holds a key that is not Ed25519, as Relay's are"])
    return SSlibKey.from_crypto(key)


def _load(settings: Settings) -> tuple[Ed25519PrivateKey, CryptoSigner]:
    file = settings.signing_key_file or _own_key_file(settings.home)
    source = f"The signing key {file}"
    try:
        data = documents.read(file)
    except InvalidInput as error:
        raise InvalidInput(source, error.problems) from None
    return _parse(data, source)


@lru_cache(maxsize=1)
def _parse(data: bytes, source: str) -> tuple[Ed25519PrivateKey, CryptoSigner]:
    """Cached by the file's content, since this costs more than a signature."""
    try:
        key = serialization.load_pem_private_key(
            data.decode(json.detect_encoding(data)).encode(), None
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):  # TypeError: it has a passphrase
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        problem = (
            f"is not an Ed25519 private key in PKCS #8 PEM, without a passphrase; {HOW_TO_MAKE}"
        )
        raise InvalidInput(source, [problem])
    return key, CryptoSigner(key)


def _own_key_file(home: Home) -> Path:
    file = home.signing_key_file
    if not file.exists():
        with locked(home.machine / "signing.lock"):
            file.parent.mkdir(mode=0o700, exist_ok=True)
            if not file.exists():
                plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
                write_atomically(
                    file, Ed25519PrivateKey.generate().private_bytes(PEM, *plain), 0o600
                )
    return file

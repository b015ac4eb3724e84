"""The user's proxies, package indexes and certificate authorities, as commands get them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from relay.base import limits
from relay.sandbox import toolchains
from relay.store.redaction import REDACTED


def _in_both_cases(*names: str) -> tuple[str, ...]:
    return (*names, *map(str.lower, names))


PROXIES = _in_both_cases("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
NO_PROXY = _in_both_cases("NO_PROXY")
ROUTES = (
    *PROXIES,
    *NO_PROXY,
    *(
        "PIP_INDEX_URL",
        "PIP_EXTRA_INDEX_URL",
        "PIP_TRUSTED_HOST",
        "PIP_PROXY",
        "PIPENV_PYPI_MIRROR",
    ),
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY"),
    *("UV_INSECURE_HOST", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "PDM_PYPI_URL"),
    *_in_both_cases("NPM_CONFIG_REGISTRY", "NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY"),
    *_in_both_cases("NPM_CONFIG_NOPROXY"),
    *("YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "YARN_UNSAFE_HTTP_WHITELIST"),
    *("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "COREPACK_NPM_REGISTRY"),
    *("GOPROXY", "GONOPROXY", "GOPRIVATE", "GOSUMDB", "GONOSUMDB", "GOINSECURE"),
    *("CARGO_HTTP_PROXY", "RUSTUP_DIST_SERVER"),
)
"""Where downloads come from. Only a command with the network gets these."""
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "YARN_HTTPS_CA_FILE_PATH", "GIT_SSL_CAINFO"),
    *("CARGO_HTTP_CAINFO", "CARGO_HTTP_PROXY_CAINFO"),
    *_in_both_cases("NPM_CONFIG_CAFILE"),
)
MAX_BUNDLE = 16 * limits.MIB
LOOPBACK = ("localhost", "127.0.0.1")
# A login, a query, or a part of the path that may be a token.
CREDENTIAL = re.compile(r"[@?]|/\w{16}")


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those of `environ`, fit to be stored: a value with a credential is REDACTED."""
    routes = {name: value for name in ROUTES if (value := environ.get(name))}
    paths = {name: value.split(os.pathsep) for name in CERTIFICATES if (value := environ.get(name))}
    return {
        **{name: REDACTED if CREDENTIAL.search(value) else value for name, value in routes.items()},
        **{name: os.pathsep.join(map(_absolute, filter(None, paths[name]))) for name in paths},
    }


def withholding(given: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
    """Leave out the routes that relay.toml names as secrets, since it says who gets those."""
    return {n: value for n, value in given.items() if not (n in ROUTES and n in secrets)}


def secret_names(given: Mapping[str, str]) -> list[str]:
    """The names among `variables` whose values must be fetched as secrets."""
    return [name for name in ROUTES if given.get(name) == REDACTED]


def routes(given: Mapping[str, str]) -> dict[str, str]:
    """The proxies and indexes that hold no credential. Loopback, as for the gateway, is direct."""
    found = {name: given[name] for name in ROUTES if given.get(name, REDACTED) != REDACTED}
    direct = [host for name in NO_PROXY if name in found for host in found[name].split(",")]
    if given.keys() & PROXIES and "*" not in direct:
        found |= dict.fromkeys(NO_PROXY, ",".join(dict.fromkeys((*direct, *LOOPBACK))))
    return found


def certificate_files(given: Mapping[str, str]) -> Iterator[Path]:
    """The certificates that the variables name. Keys are often kept beside them, and stay out."""
    named = {Path(p) for name in CERTIFICATES for p in given.get(name, "").split(os.pathsep) if p}
    for path in sorted(named):
        if not any(map(path.is_relative_to, toolchains.SYSTEM)):
            yield from filter(_holds_only_certificates, (path, *path.glob("*")))


def _holds_only_certificates(file: Path) -> bool:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_BUNDLE:
            data = file.read_bytes()
            return b"CERTIFICATE-----" in data and b"PRIVATE KEY-----" not in data
    return False


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))

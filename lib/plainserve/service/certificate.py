"""An init container that makes the Secret with the services' certificate, unless there is one.

Nothing is made when manifests are rendered, so they hold no key and are the same each time. The
first pod to create the Secret wins, and all pods get it as a volume, so none needs to read Secrets.
"""

import argparse
import asyncio
import sys
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, utc_now
from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve.kube.errors import ApiError, KubeError

_SECRET = Kind("v1", "Secret", "secrets", Object)
# Nothing renews it, and an expiry would cut the streams.
_LIFETIME = timedelta(days=100 * 365)
_CLOCK_SKEW = timedelta(days=1)


def _host_names(namespace: str) -> list[str]:
    """The wildcards also cover the sets of services for single namespaces that are added later."""
    services = [f"plainserve-{name}" for name in ("extractor", "serving", "booster")]
    wildcards = [f"*.{namespace}.svc", f"*.{namespace}.svc.cluster.local"]
    return [*wildcards, *services, *(f"{service}.{namespace}" for service in services)]


def _issue(namespace: str, now: datetime) -> dict[str, str]:
    """The files of a certificate that signs itself, and can sign no other."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "plainserve")])
    hosts = x509.SubjectAlternativeName(map(x509.DNSName, _host_names(namespace)))
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(hosts, critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    public = certificate.public_bytes(pem).decode()
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
    return {"tls.crt": public, "tls.key": private, "ca.crt": public}


async def _create(namespace: str, name: str) -> None:
    labels = {"app.kubernetes.io/name": "plainserve"}
    secret = _SECRET.manifest(
        {"namespace": namespace, "name": name, "labels": labels},
        type="kubernetes.io/tls",
        stringData=_issue(namespace, utc_now()),
    )
    connection = await Connection.open("plainserve-certificate")
    try:
        await Client(connection).create(_SECRET, secret)
    except ApiError as error:
        if not error.conflict:
            raise
    finally:
        await connection.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("namespace")
    parser.add_argument("secret")
    parser.add_argument("mount", type=Path, help="where the pod has that Secret, if it exists")
    options = parser.parse_args()
    if (options.mount / "tls.crt").exists():
        return
    try:
        asyncio.run(_create(options.namespace, options.secret))
    except KubeError as error:
        sys.exit(f"cannot create the Secret {options.secret} with the TLS certificate: {error}")


if __name__ == "__main__":
    main()

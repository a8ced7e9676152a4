"""Throw-away certificates, laid out as cert-manager lays out its Secrets."""

from pathlib import Path

from processes import run


def issue(folder: Path, *names: str) -> Path:
    """Fills a folder with a new authority's ca.crt, and a tls.crt and tls.key signed by it."""
    folder.mkdir(exist_ok=True)
    new = "openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    authority, authority_key = folder / "ca.crt", folder / "ca.key"
    run(*new, "-subj", f"/CN={folder.name} authority", "-out", authority, "-keyout", authority_key)
    alternatives = ",".join(["IP:127.0.0.1", *(f"DNS:{name}" for name in names)])
    run(
        *new,
        *("-subj", f"/CN={folder.name}", "-CA", authority, "-CAkey", authority_key),
        *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={alternatives}"),
        *("-out", folder / "tls.crt", "-keyout", folder / "tls.key"),
    )
    return folder

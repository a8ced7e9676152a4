import subprocess

import pytest
from lookalike import Client, Error
from support import Server, random_codes

WRITER, READER = "the-key-of-the-writers", "the-key-of-the-readers"


def test_keys_come_from_the_argument_or_the_environment(connect, tmp_path, monkeypatch):
    (tmp_path / "write").write_text(WRITER)
    (tmp_path / "read").write_text(READER)
    keys = [f"--api-key-file={tmp_path}/write", f"--read-key-file={tmp_path}/read"]
    with Server(tmp_path, *keys) as server:
        with connect(server.address) as client, pytest.raises(Error, match="UNAUTHENTICATED"):
            client.collections()
        monkeypatch.setenv("LOOKALIKE_SERVER", f"http://{server.address}")
        monkeypatch.setenv("LOOKALIKE_API_KEY", WRITER + "\n")
        with connect() as client:
            client.create_collection("default", bits=64)
            assert client.insert_codes(*random_codes(3)).stored == 3
        with connect(api_key=READER, retry_for=0) as client:
            assert len(list(client.items())) == 3
            for count in [1, 100_000]:
                with pytest.raises(Error, match="PERMISSION_DENIED"):
                    client.insert_codes(*random_codes(count))


def self_signed(folder, name):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    new = "openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
    subprocess.run([*new, "-config", "/dev/null", *extensions, *files], check=True)
    return cert, key


def test_mutual_tls_needs_trust_both_ways(connect, tmp_path):
    (cert, key), (ours, our_key) = self_signed(tmp_path, "server"), self_signed(tmp_path, "client")
    identity = {"tls_client_cert": ours, "tls_client_key": our_key}
    tls = [f"--tls-cert={cert}", f"--tls-key={key}", f"--tls-client-ca={ours}"]
    with Server(tmp_path, *tls) as server:
        url = f"https://{server.address}"
        with connect(url, tls_ca=cert, **identity) as client:
            assert client.collections() == []
        for partial in [identity, {"tls_ca": cert}]:
            with connect(url, retry_for=0, **partial) as client:
                with pytest.raises(Error, match="UNAVAILABLE"):
                    client.collections()
        with pytest.raises(ValueError, match="https://"):
            Client(server.address, tls_ca=cert)

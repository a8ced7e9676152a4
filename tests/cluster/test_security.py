"""Traffic between nodes has the keys and the TLS of public traffic."""

import grpc
import pytest
from certificates import issue
from ledger import Ledger, refusal, search
from nodes import DEADLINE_SECONDS, Client, start
from processes import wait_for

KEY, READ_KEY, WRONG_KEY = (f"{kind}-key-0123456789abcdef" for kind in ("write", "read", "wrong"))


def secure(node, certificates, key=KEY, trusted=None):
    authority = (trusted or certificates) / "ca.crt"
    node.environment |= {"LOOKALIKE_API_KEY": key, "LOOKALIKE_READ_KEY": READ_KEY}
    node.options += [f"--tls-cert={certificates}/tls.crt", f"--tls-key={certificates}/tls.key"]
    node.options += [f"--tls-client-ca={authority}"]
    node.connect(key, credentials(certificates, trusted or certificates))
    return node


def credentials(server, client):
    files = server / "ca.crt", client / "tls.key", client / "tls.crt"
    return grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))


def test_only_the_read_write_key_may_speak_as_a_node(site):
    ours = issue(site.folder / "ours")
    nodes = start(*(secure(node, ours) for node in site.plan(2)))
    ledger = Ledger(nodes[0])
    ledger.check(*nodes, Client(nodes[1].address, READ_KEY, credentials(ours, ours)))

    denied, unknown = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED
    for key, code in (READ_KEY, denied), (WRONG_KEY, unknown), (None, unknown):
        client = Client(nodes[0].address, key, credentials(ours, ours))
        for method in "Greet", "Ask":
            call = client.channel.unary_unary(f"/lookalike.node.v1.NodeService/{method}")
            refusal(code, call, b"", metadata=client.metadata, timeout=DEADLINE_SECONDS)


@pytest.mark.parametrize("wrong", ["key", "certificate"])
def test_a_peer_with_other_credentials_is_refused(site, wrong):
    ours, (member, stranger) = issue(site.folder / "ours"), site.plan(2)
    if wrong == "key":
        secure(stranger, ours, WRONG_KEY)
    else:
        secure(stranger, issue(site.folder / "theirs"), trusted=ours)
    start(secure(member, ours), stranger)
    ledger = Ledger(member)
    for node, other in (member, 1), (stranger, 0):
        reason = refusal(grpc.StatusCode.UNAVAILABLE, search, node, min_sequence=ledger.sequence)
        assert f"shard {other} of 2" in reason
    wait_for(lambda: wrong in member.log.read_text())

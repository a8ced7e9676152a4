import asyncio
import signal
import threading
import time

import pytest
from grpc import StatusCode, aio
from lookalike import AsyncClient, Client, Code, Error, Item
from support import Server, command, random_codes


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        command("collection", "create", "default", "--bits=64", f"--server={server.address}")
        yield server


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_an_insert_outlives_a_restart_and_counts_each_item_once(connect, server, stop, caplog):
    ids, codes = random_codes(200_000)
    # The second half replaces the first, so a batch that was resent out of order would show.
    ids = ids[:100_000] * 2

    def restart():
        server.process.send_signal(stop)
        server.process.wait()
        server.start()

    restarting = threading.Thread(target=restart)

    def progress(report):
        if report.stored == 20_000:
            restarting.start()

    with connect(server.address) as client:
        report = client.insert_codes(ids, codes, progress=progress)
        restarting.join()
        assert "trying again" in caplog.text
        assert (report.stored, report.failures) == (200_000, [])
        assert b"".join(item.code for item in client.items()) == codes[100_000:].tobytes()


def test_an_insert_outlives_kills_in_the_middle_of_its_writes(connect, server):
    def source():
        for number in range(1000):
            if number % 100 == 99:
                server.kill()
                server.start()
            yield Item("a", Code(bytes(8)), {"text": "x" * 50_000})

    with connect(server.address) as client:
        assert client.insert(source()).stored == 1000


def test_a_write_whose_reply_is_lost_takes_effect_once(connect, server):
    with connect(server.address) as client, Client(server.address) as other:
        transport = client._connection.transport
        send = transport.call

        async def lose_the_reply(method, request):
            del transport.call
            await send(method, request)
            other.insert([Item("later", Code(bytes(8)), {"old": True})])
            none = aio.Metadata()
            raise aio.AioRpcError(StatusCode.UNAVAILABLE, none, none, "lost")

        other.insert([Item(id, Code(bytes(8)), {"old": True}) for id in "ab"])
        transport.call = lose_the_reply
        assert client.delete(filter="old = true") == 2
        assert [item.id for item in other.items()] == ["later"]


def test_a_read_waits_for_a_server_that_is_coming_back(connect, server):
    with connect(server.address) as client:
        client.insert_codes(*random_codes(3))
        server.kill()
        starting = threading.Timer(0.3, server.start)
        starting.start()
        assert len(client.search(Code(bytes(8)))) == 3
        starting.join()


def test_retries_end_and_leave_no_partial_backup(connect, server, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    with connect(server.address, retry_for=0.3) as client:
        started = time.monotonic()
        with pytest.raises(Error, match=server.address) as raised:
            client.insert_codes(*random_codes(200_000), progress=lambda _: server.kill())
        assert raised.value.code == StatusCode.UNAVAILABLE
        assert 0.3 < time.monotonic() - started < 20
        with pytest.raises(Error, match="UNAVAILABLE"):
            client.backup(folder / "backup.tar")
    assert list(folder.iterdir()) == []


def test_a_backup_can_be_restored(connect, server, tmp_path):
    with connect(server.address) as client:
        client.insert_codes(*random_codes(3))
        client.backup(tmp_path / "backup.tar")
    command("restore", tmp_path / "backup.tar", f"--data={tmp_path}/restored")
    assert len(command("list", f"--data={tmp_path}/restored")) == 3


def test_compact_erases_a_deleted_item_from_the_files(connect, server):
    def is_stored():
        return any(b"a-private-note" in file.read_bytes() for file in server.data.iterdir())

    with connect(server.address) as client:
        ids, codes = random_codes(20)
        client.insert_codes(ids, codes)
        client.set_attributes({ids[0]: {"note": "a-private-note"}})
        client.delete([ids[0]])
        assert is_stored()
        client.compact()
        assert not is_stored()


def test_a_stalled_server_meets_the_timeout(connect, server):
    server.process.send_signal(signal.SIGSTOP)
    with connect(server.address, timeout=0.2) as client, pytest.raises(Error, match="DEADLINE"):
        client.collections()


def test_a_source_is_read_only_a_window_ahead_and_its_exception_comes_through(connect, server):
    read, leads = 0, []

    def source():
        nonlocal read
        for read in range(1500):
            yield Item(str(read), Code(bytes(8)), {"text": "x" * 50_000})
        raise KeyError("the source failed")

    with connect(server.address) as client, pytest.raises(KeyError):
        client.insert(source(), progress=lambda report: leads.append(read - report.stored))
    assert max(leads) * 50_000 < 40 << 20


def test_a_cancelled_insert_of_an_async_source_leaves_no_task_behind(server):
    async def main():
        acknowledged = asyncio.Event()

        async def endless():
            while True:
                await asyncio.sleep(0)
                yield Item("a", Code(bytes(8)), {"text": "x" * 50_000})

        async with AsyncClient(server.address) as client:
            insert = client.insert(endless(), progress=lambda _: acknowledged.set())
            task = asyncio.create_task(insert)
            await acknowledged.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert list(await client.get(["a"])) == ["a"]
            await asyncio.wait_for(asyncio.gather(*others(), return_exceptions=True), 5)

    def others():
        return asyncio.all_tasks() - {asyncio.current_task()}

    asyncio.run(main())

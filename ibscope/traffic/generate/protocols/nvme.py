"""NVMe over Fabrics: each QP is an I/O queue, which connects and then reads and writes."""

from collections.abc import Sequence

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.generate.storage import BLOCK, Io, StorageGenerator
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import nvme

_QUEUE_SIZE = 1025
_CONTROLLER = 1
_DO_NOT_RETRY = 0x8000


def _queue(connection: Connection) -> int:
    return connection.index % connection.flow.qps % 0xFFF + 1


def _sgl(descriptor: int, length: int, address: int = 0, key: int = 0) -> dict[str, int]:
    return {
        "sgl_type": descriptor >> 4,
        "sgl_subtype": descriptor,
        "length": length,
        "address": address,
        "key": key,
    }


class Nvme(StorageGenerator):
    name = "nvme"
    meaning = "NVMe over Fabrics"
    port = nvme.PORT
    usual_error = 0x281
    status_bits = 15
    most_inline = 4096
    invalidates = True

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        sizes = {"hrqsize": _QUEUE_SIZE, "hsqsize": _QUEUE_SIZE - 1}
        return (
            pack(KINDS["NVME_REQUEST"], qid=_queue(connection), cntlid=_CONTROLLER, **sizes),
            pack(KINDS["NVME_REPLY"], crqsize=_QUEUE_SIZE).ljust(32, b"\0"),
        )

    def opening(self, connection: Connection) -> Sequence[tuple[bytes, bytes]]:
        data = pack(
            KINDS["NVME_CONNECT_DATA"],
            hostid=connection.paths[0].source,
            cntlid=_CONTROLLER,
            subnqn=b"nqn.2024-01.org.example:target",
            hostnqn=b"nqn.2024-01.org.example:host",
        ).ljust(1024, b"\0")
        connect = pack(
            KINDS["NVME_FABRICS"],
            opcode=nvme.FABRICS,
            flags=nvme.USES_SGL,
            fctype=nvme.CONNECT,
            dword10=_queue(connection) << 16,
            dword11=_QUEUE_SIZE - 1,
            **_sgl(nvme.SGL_IN_CAPSULE, len(data)),
        )
        return [
            (
                connect + data,
                pack(KINDS["NVME_COMPLETION"], result=_CONTROLLER, sqhd=1, sqid=_queue(connection)),
            )
        ]

    def command(self, connection: Connection, io: Io) -> bytes:
        keyed = _sgl(nvme.SGL_KEYED_INVALIDATE, io.size, io.address, io.key)
        return pack(
            KINDS["NVME_IO"],
            opcode=nvme.WRITE if io.is_write else nvme.READ,
            psdt=1,
            cid=io.slot + 1,
            nsid=1,
            slba=io.offset // BLOCK,
            blocks=io.size // BLOCK - 1,
            **(keyed if io.inline is None else _sgl(nvme.SGL_IN_CAPSULE, io.size)),
        ) + (io.inline or b"")

    def completion(self, connection: Connection, io: Io) -> bytes:
        return pack(
            KINDS["NVME_COMPLETION"],
            sqhd=(io.number + 1) % _QUEUE_SIZE,
            sqid=_queue(connection),
            cid=io.slot + 1,
            status=io.status and io.status << 1 | _DO_NOT_RETRY,
        )


GENERATORS = [Nvme()]

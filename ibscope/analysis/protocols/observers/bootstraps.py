"""Reports the QPs, keys and buffers that programs told each other of."""

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.reports import Report, Row, Table
from ibscope.decode import text


def _hex(value: int | None, digits: int) -> str:
    return "" if value is None else f"0x{value:0{digits}x}"


class OfferedKeys(Observer):
    def report(self, case: RuleContext) -> Report | None:
        bootstraps, listed, rows = case.tracker.bootstraps, [], []
        for offer, frame in bootstraps.frames.items():
            host, flow = text.address(offer.host), case.flow(bootstraps.directions.get(offer, 0))
            gid = text.ipv6(offer.gid.to_bytes(16)) if offer.gid else None
            listed.append(offer._asdict() | {"host": host, "gid": gid, "flow": flow, "frame": frame})
            psn = "" if offer.psn is None else str(offer.psn)
            cells = offer.program, host, _hex(offer.qp, 6), psn, _hex(offer.r_key, 8), _hex(offer.address, 12)
            rows.append(Row([*cells, str(flow or "")], [frame]))
        headings = ["Program", "Host", "QP", "First PSN", "Key", "Address", "Flow"]
        table = Table("QPs and keys exchanged without CM", headings, rows, [3, 6])
        return Report("bootstrap", {"offers": listed}, [table]) if rows else None


OBSERVERS = [OfferedKeys]

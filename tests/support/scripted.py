"""A connection on which given bytes are sent, so that a test can use messages that ibscope did not build."""

from copy import copy
from unittest import mock

from ibscope.traffic.endpoints.verbs import Application, Region, Work
from ibscope.traffic.generate.registry import protocol_generators
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from support.generating import scenario, written

CLIENT, SERVER = 0, 1


def talk(tmp_path, *steps, private=(b"", b""), service=None, tables=None, **flow):
    """A step is a side and its bytes or Work, or else seconds of silence. The connection stays up."""

    class Script(ProtocolGenerator):
        name = "script"

        def private_data(self, connection):
            return private

        def service_id(self, connection):
            return service

        def applications(self, connection, triggers):
            sides, time = (Application(), Application()), connection.data_start
            sides[CLIENT].work.expects_more = True
            for step in steps:
                time += 100_000 if isinstance(step, tuple) else int(step * 1e9)
                if isinstance(step, tuple):
                    side, given = step
                    work = given if isinstance(given, Work) else Work("send", len(given), given)
                    sides[not side].memory.regions[work.key] = Region(work.address, work.size, b"")
                    timed = copy(work)
                    timed.due = time
                    sides[side].work.post(timed)
            return sides

    with mock.patch.dict(protocol_generators(), script=Script()):
        return written(tmp_path, scenario(protocol="script", tables=tables, **flow))


def words(capture, name):
    """What the packet list says of each message."""
    return [each.summary.split(" · ")[0] for each in capture.packets(f"{name} and not cm")]


def storage(capture):
    [report] = (each for each in capture.diagnose().reports if each.topic == "storage")
    return {each["command"]: each for each in report.data["commands"]}


def only(capture, code):
    [found] = (each for each in capture.diagnose().findings if each.code == code)
    return found

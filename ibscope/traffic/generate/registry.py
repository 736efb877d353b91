"""Finds the generators in protocols/, and loads scenarios that may name them."""

from functools import cache

from ibscope.discovery import offered
from ibscope.traffic.scenario import loading
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Scenario


@cache
def protocol_generators() -> dict[str, ProtocolGenerator]:
    """Return every generator, under the name that a flow's `protocol` key gives."""
    return {each.name: each for each in offered("ibscope.traffic.generate.protocols", "GENERATORS")}


def load_scenario(draft: Draft) -> Scenario:
    """Check a draft and return its scenario. A mistake raises ScenarioError."""
    return loading.load(draft, protocol_generators)

"""Explains, with hindsight, why the requester of a reliable connection sent something again.

The tracker hands over an episode as a list of runs. `retries` finds the retries in it, `stalls` notices when
the last of them led nowhere, and `explainer` tries each cause in `diagnosis.causes` against them.
"""

"""What cannot be rewritten in Omni-Path and MRC."""

from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.errors import CaptureError
from ibscope.traffic.rewrite.plan import Plan
from ibscope.traffic.rewrite.roles import Role


def admitted(batch: Batch, plan: Plan) -> Batch:
    only_hides = plan.anonymizes and not (
        plan.changes or plan.psn_shift or plan.to or plan.unwraps or plan.fixes
    )
    if batch.kinds & {kinds.OPA_CAPTURE, kinds.OPA_9B} and not only_hides:
        raise CaptureError(
            "Omni-Path packets cannot be changed or converted, since their ICRC cannot be computed;"
            " --anonymize alone zeroes it, and ibscope read -Y FILTER -w OUT copies them as they are"
        )
    if kinds.MRC_BTH in batch.kinds and (plan.to or plan.psn_shift or Role.QP in plan.changes):
        raise CaptureError(
            "MRC packets cannot change their carrier, PSNs or QP numbers; leave that option out"
        )
    return batch

"""Which examiner a target needs."""

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.campaign.audit import AnalyzerExaminer
from fusionverify.campaign.examine import Examiner, Limits, RewriteExaminer


def examiner_for(target: Target, limits: Limits, native: NativeRunner) -> Examiner:
    return AnalyzerExaminer(target, limits) if target.is_analyzer else RewriteExaminer(target, limits, native)

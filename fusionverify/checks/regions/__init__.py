"""Judging two models that are too large or too foreign to be judged whole: region by region."""

from fusionverify.checks.regions.models import judge_models

__all__ = ["judge_models"]

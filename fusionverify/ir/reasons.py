"""Why a verdict is what it is."""

from enum import StrEnum


class Reason(StrEnum):
    """Each is its own text, as it is stored and printed. docs/verdicts.md says what they mean."""

    __repr__ = str.__repr__

    # refuted
    VALUES = "values"
    PRECISION = "precision"
    UNDEFINED = "undefined"
    LOWERING = "lowering"
    IEEE = "ieee"
    STABILITY = "stability"

    # invalid
    OUT_OF_BOUNDS = "out-of-bounds"
    UNWRITTEN = "unwritten"
    RACE = "race"
    REGIONS = "regions"
    INTERFACE = "interface"
    ILL_FORMED = "ill-formed"
    DOES_NOT_LOAD = "does-not-load"

    # crashed
    DIED = "died"
    HANG = "hang"
    MEMORY = "memory"
    EXCEPTION = "exception"

    # declined
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    INVALID_CASE = "invalid-case"
    NO_CLAIMS = "no-claims"

    # unknown
    NOT_MODELLED = "not-modelled"
    NOT_SHOWN = "not-shown"
    BACKEND_DISAGREES = "backend-disagrees"
    REGION_DIFFERS = "region-differs"
    NOT_CONFIRMED = "not-confirmed"
    NOT_DETERMINISTIC = "not-deterministic"
    NEVER_DEFINED = "never-defined"
    TOO_LARGE = "too-large"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    INSENSITIVE = "insensitive"
    NOT_CHECKED = "not-checked"
    NOT_EMITTED = "not-emitted"
    BAD_BEFORE = "bad-before"
    INTERNAL_ERROR = "internal-error"

    # the check of an analyzer that failed or was left undecided
    GUARANTEES = "guarantees"
    NULL_SPACE = "null-space"
    FORM = "form"
    NULL_SPACE_BASIS = "null-space-basis"
    RANK_NULLITY = "rank-nullity"
    Z3_DERIVATION = "z3-derivation"
    Z3_MINORS = "z3-minors"
    GAPS = "gaps"
    NUMERIC = "numeric"
    OBSERVED_RANK = "observed-rank"
    PRESERVATION = "preservation"
    TIGHTNESS = "tightness"
    UNREACHABLE_OUTPUT = "unreachable-output"
    Z3_CERTIFICATE = "z3-certificate"

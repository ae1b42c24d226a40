"""Round trips judged by the official `mcp-types` package, which need none of the spec's files."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import methods

from tests import spec
from tests.wire.instances import Instances, per_definition, through
from trio_mcp import types

TABLES = [
    getattr(methods, f"{side}_{kind}")
    for side in ("CLIENT", "SERVER")
    for kind in ("REQUESTS", "NOTIFICATIONS", "RESULTS")
]


def models(revision):
    rows = [row for table in TABLES for (_, version), row in table.items() if version == revision]
    found = {model for row in rows for model in get_args(row) or [row]}
    return sorted(found, key=lambda model: model.__name__)


def as_read_by(model, value):
    parsed = model.model_validate_json(json.dumps(value), by_name=False)
    return parsed.model_dump(mode="json", by_alias=True, exclude_none=True)


def without_nulls(schema):
    """Pydantic describes an optional field as one that may be null."""
    if isinstance(schema, list):
        return [without_nulls(item) for item in schema if item != {"type": "null"}]
    if isinstance(schema, dict):
        return {key: without_nulls(value) for key, value in schema.items()}
    return schema


# The package has one set of models for each era.
@pytest.mark.parametrize("revision", spec.REVISIONS[-2:])
@pytest.mark.parametrize("full", [True, False], ids=["full", "sparse"])
def test_the_official_models_read_the_same_after_our_round_trip(revision, full):
    @per_definition
    @given(data=st.data())
    def check(model, strategy, data):
        value = data.draw(strategy)
        again = through(value, getattr(types, model.__name__))
        assert as_read_by(model, again) == as_read_by(model, value)

    assert len(models(revision)) > 25
    for model in models(revision):
        schema = without_nulls(model.model_json_schema(by_alias=True))
        check(model, Instances(schema.get("$defs", {}), full).of(schema))

"""Stored programs hold the schemas under `torch.ops.oarlock`, so none may change or go.

A new operator adds its line to `stored_schemas.txt` when it is released.
"""

from pathlib import Path

import pytest
import torch

import oarlock.torch  # noqa: F401

SCHEMAS = Path(__file__).with_name("stored_schemas.txt").read_text().splitlines()


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.partition("(")[0])
def test_a_released_schema_stays(schema):
    name = schema.partition("(")[0].removeprefix("oarlock::")
    assert str(getattr(torch.ops.oarlock, name).default._schema) == schema

"""The first seeds of the fuzzer."""

import pytest

from tests.schema import fuzz


@pytest.mark.parametrize(("target", "seeds"), [("text", 2000), ("documents", 600), ("types", 300)])
def test_properties_hold(target, seeds):
    for seed in range(seeds):
        fuzz.run(target, seed)

import pytest

from networks import fixture


@pytest.fixture(scope="session")
def known_distance():
    """Of two linear layers on orthogonal inputs, by their number and the width. Integrating one takes a second."""
    return {(case["d"], case["width"]): case["w2"] for case in fixture("finite_width.json")["wishart"]["cases"]}

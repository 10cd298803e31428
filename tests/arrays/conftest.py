"""A test runs once for each chosen release of the framework whose fixture it takes."""

import os

import pytest
from arrays import frameworks

CHOICE = os.environ.get("TEST_FRAMEWORKS", "")
CHOSEN = {"": frameworks.USUAL, "all": list(frameworks.RELEASES)}.get(CHOICE, CHOICE.split())
FIXTURES = {
    "framework": ("cupy", "jax", "tensorflow"),
    "cache": ("rmm", "onnxruntime", "ggml"),
    "cupy": "cupy",
    "jax": "jax",
    "tensorflow": "tensorflow",
}


def pytest_generate_tests(metafunc):
    for fixture in FIXTURES.keys() & metafunc.fixturenames:
        releases = [release for release in CHOSEN if release.startswith(FIXTURES[fixture])]
        metafunc.parametrize(fixture, releases, indirect=True)


@pytest.fixture(scope="session")
def prepared():
    return {}


@pytest.fixture
def release(prepared, tmp_path_factory):
    def prepare(name):
        if name not in prepared:
            prepared[name] = frameworks.Simulated(name, tmp_path_factory.mktemp("stubs"))
        return prepared[name]

    return prepare


def fixture_named(name):
    return pytest.fixture(name=name)(lambda request, release: release(request.param))


globals().update({name: fixture_named(name) for name in FIXTURES})

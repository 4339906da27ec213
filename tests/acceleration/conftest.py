import pytest
from fusing import must_fuse


@pytest.fixture
def fuses():
    """Agreeing with NumPy proves nothing unless our kernels did some of the work."""
    with must_fuse():
        yield

import pytest
import torch


@pytest.fixture(scope="session")
def geometric():
    """PyTorch Geometric 2.8 imports `torch.jit.script`, which PyTorch 2.16 has made private."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.jit, "script", torch.jit._script.script, raising=False)
        return pytest.importorskip("torch_geometric")

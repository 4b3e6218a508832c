import pytest
import torch
from hypothesis import HealthCheck, settings

from rhkh_ext import ops

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

GPUS = ["cuda"] if torch.cuda.is_available() else []


@pytest.fixture(params=[*ops.available_isas(), *GPUS])
def device(request):
    """Every build of the kernels that this machine can run, with the references shut out."""
    is_gpu = request.param in GPUS
    with ops.use_backend("native"), ops.use_isa(ops.active_isa() if is_gpu else request.param):
        torch.manual_seed(0)
        yield torch.device("cuda" if is_gpu else "cpu")


@pytest.fixture(params=["cpu", *GPUS])
def hardware(request):
    """Every kind of device, for tests that the instruction set does not bear on."""
    torch.manual_seed(0)
    return torch.device(request.param)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)

"""What every op owes torch: gradcheck, opcheck, compilation, autocast, odd layouts, threads."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from python_tests.ops.oracle import normal, random_exclusions, random_graph, with_gradients
from rhkh_ext import ops
from rhkh_ext.ops.backend import active_backend, full_float32
from rhkh_ext.ops.target_scores import exact_scores

DIFFERENTIABLE = [
    "bilinear",
    "circular_correlation",
    "conv_features",
    "fourier",
    "leave_one_out",
    "linear",
    "nconve_projected",  # nconve_scores, when it needs a gradient
    "norm_activate",
    "rhnn_aggregate",
    "softmax_loss",
    "trace_bound",
]
ALL = [*DIFFERENTIABLE, "nconve_scores", "rank", "survey", "topk"]


@pytest.fixture(autouse=True)
def kernels_only():
    with ops.use_backend("native"):
        yield


def case(name, device, rows=6):
    """A call of the op on floating-point tensors alone, and those tensors."""
    graph = random_graph([2, 3, 9], 2 * rows, rows, device=device)
    answers = torch.arange(rows, device=device) % 7 - 1
    offsets = torch.tensor([0, 2, rows], device=device)
    exclude = random_exclusions(rows, 7, device)
    scoring = [(rows, 5), (7, 5), (7,)]

    def nconve(images, base, shifts, *weights):
        contexts = ops.Contexts(images, base, base.cos(), offsets)
        return ops.nconve_scores(contexts, shifts, ops.NConvEWeights(*weights))

    terms = [(rows, 2, 3), (rows, 5), (2, 2, 5), (2, 2, 2), (2,), (4, 5), (5,), (5,)]
    function, shapes = {
        "bilinear": (lambda x, w: ops.bilinear(x, w, answers % 3, offsets), [(rows, 5), (3, 10)]),
        "circular_correlation": (ops.circular_correlation, [(rows, 5), (rows, 5)]),
        "conv_features": (ops.conv_features, [(rows, 3, 4), (2, 2, 2), (2,)]),
        "fourier": (ops.fourier, [(rows, 5)]),
        "leave_one_out": (lambda x: ops.leave_one_out(x, offsets, rows < 9), [(rows, 5)]),
        "linear": (ops.linear, [(rows, 5), (5, 3), (3,)]),
        "nconve_projected": (nconve, terms),
        "nconve_scores": (nconve, terms),
        "norm_activate": (ops.norm_activate, [(rows, 5), (5,), (5,)]),
        "rhnn_aggregate": (lambda e, r: ops.rhnn_aggregate(e, r, graph), [(rows, 5), (14, 5)]),
        "softmax_loss": (lambda q, t, b: ops.softmax_loss(q, t, answers, bias=b), scoring),
        "trace_bound": (lambda q, t: ops.trace_bound(q, t, answers), scoring[:2]),
        "rank": (lambda q, t, b: ops.rank(q, t, answers, bias=b, exclude=exclude), scoring),
        "survey": (
            lambda q, t, b: tuple(ops.survey(q, t, answers, 3, bias=b, exclude=exclude)),
            scoring,
        ),
        "topk": (lambda q, t, b: ops.topk(q, t, 3, bias=b, exclude=exclude), scoring),
    }[name]
    return function, [normal(*shape, seed=i, device=device) for i, shape in enumerate(shapes)]


class Recorder(TorchDispatchMode):
    """Collects the calls that reach our operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "rhkh":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.filterwarnings("ignore:Input #. requires gradient and is not a double")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(hardware, name):
    function, inputs = case(name, hardware)
    with ops.use_backend("torch"):
        assert torch.autograd.gradcheck(function, [x.double().requires_grad_() for x in inputs])
    leaves = [x.requires_grad_() for x in inputs]  # the kernels are float32: take long steps
    assert torch.autograd.gradcheck(function, leaves, eps=1e-2, atol=5e-3, rtol=1e-2)


@pytest.mark.parametrize("name", ALL)
def test_opcheck(hardware, name):
    if hardware.type == "cuda" and name == "linear":
        pytest.skip("this is cuBLAS on CUDA")
    function, inputs = case(name, hardware)
    with Recorder() as recorder:
        function(*(x.requires_grad_(name in DIFFERENTIABLE) for x in inputs))
    op, arguments = next(call for call in recorder.calls if call[0].name() == f"rhkh::{name}")
    leaves = [
        x.detach().requires_grad_(name in DIFFERENTIABLE and x.is_floating_point())
        if isinstance(x, torch.Tensor)
        else x
        for x in arguments
    ]
    assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ALL)
def test_compiles_as_one_graph(hardware, name):
    function, inputs = case(name, hardware)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    if name in DIFFERENTIABLE:
        got, expected = (with_gradients(f, inputs, torch.float32) for f in (compiled, function))
    else:
        got, expected = compiled(*inputs), function(*inputs)
    torch.testing.assert_close(got, expected)


def test_the_scores_of_the_references_compile_as_one_graph(hardware):
    _, inputs = case("rank", hardware)
    compiled = torch.compile(exact_scores, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), exact_scores(*inputs))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_autocast_takes_bf16_and_returns_float32(hardware, name):
    function, inputs = case(name, hardware)
    inputs[0] = inputs[0].bfloat16()
    expected = function(*(x.float() for x in inputs))
    with torch.autocast(hardware.type, torch.bfloat16):
        torch.testing.assert_close(function(*inputs), expected, atol=0.05, rtol=0.02)


LAYOUTS = {
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "sliced": lambda x: torch.stack([x, x + 1], -1)[..., 0],
    "misaligned": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    "negated": lambda x: torch.complex(x, -x).conj().imag,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ALL)
def test_layout_does_not_matter(hardware, name, layout):
    function, inputs = case(name, hardware)
    torch.testing.assert_close(function(*map(LAYOUTS[layout], inputs)), function(*inputs))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_takes_an_expanded_gradient(hardware, name):
    function, inputs = case(name, hardware)
    out = function(*(x.requires_grad_() for x in inputs))
    expanded = torch.autograd.grad(out.sum(), inputs, retain_graph=True)
    torch.testing.assert_close(expanded, torch.autograd.grad(out, inputs, torch.ones_like(out)))


@pytest.mark.parametrize("backend", ["native", "auto", "torch"])
def test_every_backend_refuses_the_same_options(backend):
    x, one = normal(1, 3, 3).requires_grad_(), torch.ones(1)
    with ops.use_backend(backend):
        with pytest.raises(ValueError, match="channel_scale"):
            ops.conv_features(x, normal(2, 2, 2), torch.ones(2), one[None])
        with pytest.raises(ValueError, match="dropout"):
            ops.norm_activate(x[0], *torch.ones(2, 3), dropout=1.0)
        with pytest.raises(ValueError, match="gain"):
            ops.norm_activate(x[0], one, one)


@pytest.mark.parametrize("name", ALL)
def test_bad_inputs_raise(hardware, name):
    function, inputs = case(name, hardware)
    for spoil in (torch.Tensor.long, lambda x: x.flatten()[0]):
        for index in range(len(inputs)):
            with pytest.raises((TypeError, ValueError)):
                function(*(spoil(x) if i == index else x for i, x in enumerate(inputs)))
    if len(inputs) > 1:
        with pytest.raises(ValueError, match="meta"):
            function(inputs[0], *(x.to("meta") for x in inputs[1:]))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_threads_repeat_exactly_and_agree_with_one(hardware, threads, name):
    function, inputs = case(name, hardware, rows=9000)
    results = []
    for count in (1, 3, 3):
        threads(count)
        results.append(with_gradients(function, inputs, torch.float32))
    torch.testing.assert_close(results[1], results[2], rtol=0, atol=0)
    torch.testing.assert_close(results[0], results[1], rtol=1e-4, atol=1e-3)


def test_a_second_derivative_is_refused_not_wrong():
    function, inputs = case("softmax_loss", "cpu")
    loss = function(*(x.requires_grad_() for x in inputs))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, inputs, create_graph=True)


def test_the_native_backend_refuses_what_has_no_kernel():
    x = normal(2, 4).double()
    with ops.use_backend("native"), pytest.raises(ValueError, match="no kernels for"):
        ops.circular_correlation(x, x)


def test_the_native_backend_refuses_rows_that_are_too_wide():
    x = normal(2, 513)
    for call in (lambda: ops.circular_correlation(x, x), lambda: ops.fourier(x)):
        with pytest.raises(ValueError, match="up to 512 wide"):
            call()


def test_the_native_backend_runs_kernels_where_auto_prefers_torch():
    x, strided = normal(2, 101), [normal(4, 3).abs().T for _ in range(4)]
    with Recorder() as recorder:
        ops.fourier(ops.circular_correlation(x, x))
        ops.adaptive_step(*strided, torch.ones(7))
    names = [op.name().removeprefix("rhkh::") for op, _ in recorder.calls]
    assert names == ["circular_correlation", "fourier", "adaptive_step"]


def dual_derivative(function, inputs):
    with forward_ad.dual_level():
        out = function(*(forward_ad.make_dual(x, x.cos()) for x in inputs))
        return forward_ad.unpack_dual(out).tangent


def squared(function):
    return lambda *inputs: function(*inputs).square().sum()


def compiled_jvp(function, inputs):
    torch.compiler.reset()
    return torch.compile(TRANSFORMS["jvp"], backend="aot_eager")(function, inputs)


TRANSFORMS = {
    "forward_ad": dual_derivative,
    "jvp": lambda f, xs: torch.func.jvp(f, tuple(xs), tuple(x.cos() for x in xs))[1],
    "compiled jvp": compiled_jvp,
    "jacfwd of the last input": lambda f, xs: torch.func.jacfwd(f, len(xs) - 1)(*xs),
    "grad": lambda f, xs: torch.func.grad(squared(f))(*xs),
    "hessian": lambda f, xs: torch.func.hessian(squared(f))(*xs),
    "vmap": lambda f, xs: torch.vmap(f)(*(torch.stack([x, x.cos()]) for x in xs)),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*jit.script")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_transforms_give_the_right_value(name, transform):
    if transform == "compiled jvp" and name != "linear":
        pytest.skip("compiling is slow, and every op takes the same path")
    function, inputs = case(name, "cpu")
    with ops.use_backend("torch"):
        expected = TRANSFORMS[transform](function, [x.double() for x in inputs])
    with ops.use_backend("auto"):
        got = TRANSFORMS[transform](function, inputs)
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(got.double(), expected, rtol=1e-3, atol=1e-3)
    with pytest.raises((ValueError, RuntimeError), match="neither forward-mode"):
        TRANSFORMS[transform](function, inputs)


def test_a_tangent_on_a_gradient_is_refused_not_dropped():
    x = normal(3, 4).requires_grad_()
    out = ops.fourier(x)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no second derivative"):
        out.backward(forward_ad.make_dual(normal(3, 4), normal(3, 4)))


@pytest.mark.parametrize("name", ALL)
def test_the_default_dtype_does_not_matter(name):
    def results(function, inputs):
        if name not in DIFFERENTIABLE:
            return function(*inputs)
        out = function(*(x.float().requires_grad_() for x in inputs))
        return out, torch.autograd.grad(out.square().sum(), inputs)

    function, inputs = case(name, "cpu")
    expected = results(function, inputs)
    torch.set_default_dtype(torch.float64)
    try:
        got = results(function, inputs)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_the_backend_and_instruction_set_belong_to_one_thread():
    widest = ops.active_isa()
    with ops.use_backend("torch"), ops.use_isa("baseline"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (active_backend(), ops.active_isa())).result() == (
            "auto",
            widest,
        )
        assert (active_backend(), ops.active_isa()) == ("torch", "baseline")


def test_a_compiled_function_follows_each_threads_backend():
    def uses_kernel(graph, _):
        return lambda *_: [any("rhkh" in str(node.target) for node in graph.graph.nodes)]

    def on(backend):
        with ops.use_backend(backend):
            return compiled(normal(2, 4))

    torch.compiler.reset()
    compiled = torch.compile(ops.fourier, fullgraph=True, backend=uses_kernel)
    with ThreadPoolExecutor(1) as pool:
        assert [on("auto"), pool.submit(on, "torch").result(), on("auto")] == [True, False, True]


def test_rounding_stays_off_until_the_last_of_two_overlapping_blocks_ends(request):
    switch = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    switch.fp32_precision = "bf16"
    first, second = (full_float32(torch.device("cpu")) for _ in range(2))
    with ThreadPoolExecutor(1) as pool:
        with first:
            pool.submit(second.__enter__).result()
        assert switch.fp32_precision == "ieee"
        pool.submit(second.__exit__, None, None, None).result()
    assert switch.fp32_precision == "bf16"


def test_the_package_uses_no_private_torch_api():
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)\w+|from torch\S* import .*\b_\w+|\._opname")
    assert private.search("torch._C._is_tracing()")
    sources = Path(ops.__file__).parents[1].rglob("*.py")
    assert not [hit[0] for path in sources for hit in private.finditer(path.read_text("utf-8"))]


@pytest.mark.filterwarnings("ignore:.*jit.trace", "ignore:Converting a tensor to a Python")
def test_tracers_profilers_and_subclasses_see_the_operator():
    class Marked(torch.Tensor):
        pass

    x, other = normal(2, 6, 5)
    expected = ops.fourier(other)
    assert torch.equal(make_fx(lambda rows: ops.fourier(rows))(x)(other), expected)
    if hasattr(torch.jit, "trace"):  # torch 2.16 has none
        assert torch.equal(torch.jit.trace(ops.fourier, x)(other), expected)
    assert type(ops.fourier(other.as_subclass(Marked))) is Marked

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            heard.append(function)
            return function(*args, **(kwargs or {}))

    heard = []
    with Listener():
        ops.fourier(x)
    assert torch.ops.rhkh.fourier.default in heard
    with torch.autograd.profiler.profile() as profile:
        ops.fourier(x)
    assert "rhkh::fourier" in {event.name for event in profile.function_events}

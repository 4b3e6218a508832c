from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import activations, assert_matches_reference, normal
from rhkh_ext import ops


@given(
    count=st.integers(0, 40),
    margins=st.tuples(st.integers(0, 9), st.integers(0, 19)),
    channels=st.integers(1, 5),
    size=st.integers(1, 5),
    masked=st.booleans(),
    activation=activations,
)
@example(count=17, margins=(17, 17), channels=8, size=3, masked=True, activation="tanh")
def test_matches_reference(device, count, margins, channels, size, masked, activation):
    mask = (normal(count, channels, device=device) > -0.5) * 1.25

    def features(images, filters, bias):
        scale = mask.to(images.dtype) if masked else None
        return ops.conv_features(images, filters, bias, scale, activation)

    assert_matches_reference(
        features,
        normal(count, size + margins[0], size + margins[1], device=device),
        normal(channels, size, size, seed=1, device=device) / size,
        normal(channels, seed=2, device=device),
    )

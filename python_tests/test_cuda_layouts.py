"""Checks the emulator's matrix instructions against CUTLASS's description of their registers.

The kernels pass their tests on the emulator, so this ties them to what the hardware does. It needs
only the headers: `pip install --no-deps nvidia-cutlass`.
"""

import ctypes
import importlib.metadata
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

EMULATOR = Path(__file__).with_name("emulator")
INSTRUCTIONS = {
    "bf16": ("SM80_16x8x16_F32BF16BF16F32_TN", 16),
    "tf32": ("SM80_16x8x8_F32TF32TF32F32_TN", 8),
}
WRAPPER = """
#include "instructions.cpp"
extern "C" void multiply(emulator::MatrixRegisters* lanes, int is_bf16) {
  void* operands[32];
  for (int lane = 0; lane < 32; ++lane) operands[lane] = lanes + lane;
  (is_bf16 ? emulator::multiply_bf16 : emulator::multiply_tf32)(operands);
}
"""


@pytest.fixture(scope="module")
def header():
    try:
        files = importlib.metadata.files("nvidia-cutlass")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs nvidia-cutlass")
    return next(file for file in files if file.name == "mma_traits_sm80.hpp").read_text()


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("the emulator needs GCC")
    library = tmp_path_factory.mktemp("layouts") / "instructions.so"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{EMULATOR}", f"-I{EMULATOR}/include"]
    subprocess.run([*command, "-xc++", "-", "-o", library], input=WRAPPER, text=True, check=True)
    return ctypes.CDLL(library)


def layout_of(header, instruction, operand):
    """For each lane and each of its values, the value's place in a column-major matrix."""
    traits = re.search(rf"struct MMA_Traits<{instruction}>(.*?)\n}};", header, re.S)[1]
    found = re.search(rf"using {operand}Layout\s*=\s*(.*?);", traits, re.S)
    if not found:
        return layout_of(header, re.search(r"MMA_Traits<(\w+)>", traits)[1], operand)
    if not found[1].startswith("Layout"):
        found = re.search(rf"using {found[1]}\s*=\s*(.*?);", header, re.S)
    shape, strides = np.array(re.findall(r"_(\d+)", found[1]), int).reshape(2, -1)
    coordinates = np.unravel_index(np.arange(shape.prod()), shape, order="F")
    return (strides @ coordinates).reshape(32, -1, order="F")


@pytest.mark.parametrize("precision", INSTRUCTIONS)
def test_the_emulator_multiplies_fragments_as_cutlass_lays_them_out(header, emulator, precision):
    instruction, depth = INSTRUCTIONS[precision]
    random, shapes = np.random.default_rng(0), {"A": (16, depth), "B": (8, depth), "C": (16, 8)}
    matrices = {name: random.integers(-9, 10, shape).astype("f4") for name, shape in shapes.items()}

    def registers(name, matrix):
        words = matrix.ravel("F")[layout_of(header, instruction, name)].copy("C").view("u4")
        is_paired = precision == "bf16" and name != "C"
        return words[:, 0::2] >> 16 | words[:, 1::2] if is_paired else words

    lanes = np.hstack([registers(*pair) for pair in matrices.items()])
    emulator.multiply(ctypes.c_void_p(lanes.ctypes.data), precision == "bf16")
    a, b, c = matrices.values()
    assert np.array_equal(lanes[:, 6:].view("f4"), registers("C", a @ b.T + c).view("f4"))

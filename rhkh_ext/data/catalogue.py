"""The published benchmarks: how to know them, and where their authors keep them."""

from __future__ import annotations

from typing import NamedTuple

_GITHUB = "https://raw.githubusercontent.com"
_HYPE = f"{_GITHUB}/ServiceNow/HypE/2fecf70ecc312ded4cc3f2539e34b41436a2a5a0"
_RAM = f"{_GITHUB}/liuyuaa/RAM/fb4de01ef1a8d26ce372e9c73b932b9928b6876b"
_GETD = f"{_GITHUB}/liuyuaa/GETD/cd81d1c4a3de810c8ff2d4fed600fcd34cd1bc6c"
_CONVE = f"{_GITHUB}/TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
_STARE = f"{_GITHUB}/migalkin/StarE/f40a5ee082d61851477e9870c21e991c7d91deb3"


class Benchmark(NamedTuple):
    name: str
    credit: str
    fingerprint: str  # of the facts: see `Dataset.fingerprint`
    url: str | None = None  # of a folder with train.txt, valid.txt and test.txt, or their .tar.gz
    sha256: str | None = None  # of those three files, joined


BENCHMARKS = [
    Benchmark(
        "FB-AUTO",
        "Fatemi et al. 2020",
        "032304838ecbef4dac0a881aa9b2e06f",
        f"{_HYPE}/data/FB-AUTO",
        "4d9be559216b91b95cdaf07df64ac1a34654054bf85532794dfba5e517888dff",
    ),
    Benchmark(
        "JF17K",
        "Wen et al. 2016, as split by Fatemi et al. 2020",
        "59781a6dbf557ab7f7d570b95091c075",
        f"{_HYPE}/data/JF17K",
        "615ee2f9fcf4fb87b5002ce092d27a5504afcbaf136037de76ec0e10c3aff933",
    ),
    Benchmark(
        "JF17K-RAM",
        "Liu et al. 2021",
        "138c71b759820c05831e1fdb9f5da16a",
        f"{_RAM}/data/JF17K",
        "e53de7b23893c1d1d50097c8105716a5c89d99b428cccb52f86db627cc3c327a",
    ),
    Benchmark(
        "JF17K-3",
        "Liu et al. 2020",
        "1c333ada663348efbcb4520b964f4282",
        f"{_GETD}/Nary%20code/data/JF17K-3",
        "5ce4e94ef1f69c4fc3586774eb64b811c4bfb28e3f79c1de5e9b8a32a32c3d3b",
    ),
    Benchmark(
        "M-FB15K",
        "Fatemi et al. 2020",
        "863b14c1ba7446048d6f5a389643be8a",
        f"{_HYPE}/data/M-FB15K",
        "a43f457b0c5daf1fa0ae4c9da788de2e7442c9e0f59bbcce5d977aef922b1f38",
    ),
    Benchmark(
        "WN18RR",
        "Dettmers et al. 2018",
        "ac8679e13d08c72c5692fc8271178bac",
        f"{_CONVE}/WN18RR.tar.gz",
        "8cedafb8f7042e1e54ad8a6fb0a07964d02a2c823952c864874a97d75853ccf8",
    ),
    Benchmark(
        "FB15k-237",
        "Toutanova and Chen 2015",
        "d4a3895a3dda5a8797aff3563357538f",
        f"{_CONVE}/FB15k-237.tar.gz",
        "b0dc592b10a40eb3b8c6c11cf857f3694b97a218c703eb4383007b6c4f9e38e1",
    ),
    Benchmark("WN18", "Bordes et al. 2013", "7afc8065bb190991d42c2104606626a6"),
    Benchmark("FB15k", "Bordes et al. 2013", "22e3c9444c5f95493b9acfb0e8943362"),
    Benchmark("ICEWS14", "García-Durán et al. 2018", "75bb13eb71f06618b14493c548e914fa"),
    Benchmark(
        "WD50K",
        "Galkin et al. 2020, CC BY 4.0",
        "3186a94401cdbb50cec89d775b6d1883",
        f"{_STARE}/data/clean/wd50k/statements",
        "19bb66beccf37fab15a9b1e7490469a1cbebd0a3d3f91000ed74c68ebc018b81",
    ),
    Benchmark(
        "WD50K_100",
        "Galkin et al. 2020, CC BY 4.0",
        "32aec3ad5eaacb605687d969815f320e",
        f"{_STARE}/data/clean/wd50k_100/statements",
        "0e50c3b511e1b77b82755e2cfe4686f878f74f0600504390ba02d8ce54e6ff17",
    ),
]


def find_benchmark(name: str) -> Benchmark | None:
    return next((b for b in BENCHMARKS if b.name.casefold() == name.casefold()), None)

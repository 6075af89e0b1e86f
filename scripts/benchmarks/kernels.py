"""The kernels at several sizes, beside what this machine can multiply and move."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from sentlab.features.batches import Sequences
from sentlab.kernels import adam, convolution, matmul, simd, sparse
from sentlab.kernels.runtime import parallel_for
from sentlab.nn import LSTM, Embedded
from sentlab.utils.threads import use_threads

from ._shared import measure_best_time

# A laptop without AVX-512 or bf16, for Numba and for PyTorch's libraries.
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
rng = np.random.default_rng(0)


def _generate_values(*shape: int) -> np.ndarray:
    return simd.make_aligned_array(shape, rng.standard_normal(shape, np.float32))


def _generate_word_ids(count: int) -> np.ndarray:
    """By Zipf's law, among 30,000."""
    return (30_000 ** rng.random(count) ** 1.25).astype(np.int32)


def _measure_peak_rates() -> tuple[float, float, float]:
    """Operations a second in fp32 and in bf16 through oneDNN, and bytes a second."""
    image, weight = torch.randn(1, 1, 4096, 512).permute(0, 3, 1, 2), torch.randn(1024, 512, 1, 1)
    rates = [
        2
        * 4096
        * 512
        * 1024
        / measure_best_time(lambda operands=operands: torch.conv2d(*operands, dilation=2), 9)
        for operands in [(image, weight), (image.bfloat16(), weight.bfloat16())][
            : 1 + simd.HAS_BF16
        ]
    ]
    buffer = torch.zeros(100_000_000)
    return rates[0], rates[-1], 2 * buffer.nbytes / measure_best_time(lambda: buffer.add_(1))


def _report_throughput(title: str, work_size: float, function: object, limit: float) -> None:
    rate = work_size / measure_best_time(function, 9)
    print(f"    {title}: {rate / 1e9:,.0f}, {rate / limit:.0%} of the limit", flush=True)


def _benchmark_kernels(threads: int) -> None:
    torch.set_num_threads(threads)
    fp32, bf16, memory = _measure_peak_rates()
    print(
        f"  {threads} threads, {simd.LANES} lanes. Limits: {fp32 / 1e9:,.0f} GFLOP/s, "
        f"{bf16 / 1e9:,.0f} in training, {memory / 1e9:,.0f} GB/s"
    )
    ids, offsets = _generate_word_ids(64 * 270), np.arange(65) * 270
    for filters, kernel_size, dim in ((256, 3, 100), (100, 5, 50), (1024, 4, 300)):
        windows = convolution.Windows(*convolution.build_windows(ids, offsets, 30_000, kernel_size))
        inputs = (
            windows,
            _generate_values(30_000, dim),
            _generate_values(filters, kernel_size, dim),
            threads,
            simd.HAS_INT16,
        )
        work_size, title = (
            2 * len(windows.words) * filters * kernel_size * dim,
            f"{filters} x {kernel_size} x {dim}",
        )
        _report_throughput(
            f"convolution {title}, GFLOP/s",
            work_size,
            lambda i=inputs: convolution.forward(*i),
            bf16,
        )
    for depth, width in ((32, 128), (256, 1024)):
        pair = _generate_values(8000, depth), _generate_values(depth, width), threads
        _report_throughput(
            f"product {depth} x {width}, GFLOP/s",
            16_000 * depth * width,
            lambda p=pair: matmul.multiply_matrices(*p),
            fp32,
        )
    for units in (32, 128):
        network = LSTM(100, units, 2)
        words = Embedded(torch.nn.Parameter(torch.randn(30_000, 100)), Sequences(ids, offsets))
        with use_threads(for_kernels=True):
            work_size = 2 * 9 * len(ids) * 4 * units**2
            _report_throughput(
                f"LSTM of {units}, both ways, GFLOP/s",
                work_size,
                lambda n=network, w=words: n(w).sum().backward(),
                fp32,
            )
    for width in (16, 100):
        size = 40_000_000 // width
        rows = np.sort(rng.permutation(size)[: size // 4])
        arrays = (
            *np.ones((3, size, width), np.float32),
            rows,
            _generate_values(len(rows), width),
            1e-3,
            1,
        )
        _report_throughput(
            f"Adam on rows of {width}, GB/s",
            28 * len(rows) * width,
            lambda a=arrays: parallel_for(adam.update_rows, threads, *a, 0.9, 0.999, 1e-8),
            memory,
        )
        bags = (
            rng.integers(size, size=500_000, dtype=np.int32),
            _generate_values(500_000),
            np.arange(2501) * 200,
            arrays[0],
            _generate_values(2500, width),
        )
        _report_throughput(
            f"sparse product of {width}, GB/s",
            2_000_000 * width,
            lambda b=bags: parallel_for(sparse.multiply_dense, threads, *b),
            memory,
        )


def main() -> None:
    for threads in sorted({1, torch.get_num_threads()}):
        _benchmark_kernels(threads)
    if simd.LANES > 8:
        command = sys.executable, Path(__file__).parents[1] / "benchmark.py", "kernels"
        subprocess.run(command, env=os.environ | AVX2_ENVIRONMENT, check=True)

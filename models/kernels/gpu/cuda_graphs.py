"""Recording a pass as a CUDA graph once for each shape, and replaying it with a single launch."""

import gc
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from headway.models.kernels.self_check import require_close, step_aside

Tensors = dict[str, Tensor]
Outputs = Sequence[Tensor]


class Recorder(Protocol):
    """Records the device's work. A replay repeats that work on the same memory, and runs no Python."""

    def record(self, work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        """Return a function that replays the work, and the tensors that each replay fills."""


@contextmanager
def _refusing_host_reads() -> Iterator[None]:
    """Make a read from the device raise in Python. Left to CUDA, it would break the capture beyond repair."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep a capture apart from the lives of other graphs.

    Destroying a graph during a capture breaks it, so the garbage collector waits. Destroying one later frees the cuBLAS
    workspace of its stream, which others may share, so each capture makes its own, as PyTorch's compiler does.
    """
    collecting = gc.isenabled()
    torch._C._cuda_clearCublasWorkspaces()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
        torch._C._cuda_clearCublasWorkspaces()


class CudaRecorder:
    """Records graphs that share their working memory, so each one's outputs last only until the next replay."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._warm = False

    def record(self, work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        """Return a function that replays the work, and the tensors that each replay fills."""
        if not self._warm:
            self._warm_up(work)
        try:
            return self._capture(work)
        except RuntimeError:
            self._recover()
            raise

    def _capture(self, work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        graph = torch.cuda.CUDAGraph()
        inferring = torch.is_inference_mode_enabled()
        learning = torch.is_grad_enabled()
        with (
            _undisturbed(),
            # A capture gives the random generator tensors that all graphs share, and training could not update them
            # if they had been made in inference mode.
            torch.inference_mode(False),
            torch.cuda.stream(torch.cuda.current_stream()),  # A failed capture would not switch the stream back.
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
            torch.inference_mode(inferring),
            torch.set_grad_enabled(learning),
            _refusing_host_reads(),
        ):
            outputs = work()
        return graph.replay, outputs

    def _recover(self) -> None:
        """End a broken capture for the allocator and the random generator, which older PyTorch leaves waiting in it."""
        with suppress(RuntimeError):  # The allocator may have left it already.
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
        self._pool = torch.cuda.graph_pool_handle()
        with suppress(RuntimeError):  # Only a capture that succeeds resets the generator.
            self._capture(lambda: [torch.zeros(1, device="cuda")])

    def _warm_up(self, work: Callable[[], Outputs]) -> None:
        """Let the libraries set themselves up for the recording stream, which they may not do during a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)
        self._warm = True


RECORDERS: dict[str, Callable[[], Recorder]] = {"cuda": CudaRecorder}  # By the type of device.


class _Recording(NamedTuple):
    inputs: Tensors
    replay: Callable[[], None]
    outputs: Outputs


class Graphs:
    """Runs a function through recordings of it. On a device that records nothing, it just calls the function.

    Each new recording is replayed and compared with a plain call. If it differs or cannot be made, the user is told,
    and all later calls are plain.

    Args:
        purpose: What the graphs are for, as the message should name it.
        device: Where the function computes.
        dtype: The precision of its products, which sets the tolerance of the comparison.
    """

    def __init__(self, purpose: str, device: torch.device, dtype: torch.dtype) -> None:
        self._purpose = purpose
        self._device = device
        self._dtype = dtype
        self._recordings: dict[Hashable, _Recording] = {}
        self._recorder = RECORDERS[device.type]() if device.type in RECORDERS else None

    @property
    def active(self) -> bool:
        """Whether calls are replayed."""
        return self._recorder is not None

    def clear(self) -> None:
        """Drop the recordings. This is needed whenever a tensor that they use moves in memory."""
        self._recordings.clear()
        if self._recorder:
            self._recorder = RECORDERS[self._device.type]()  # A pool cannot outlive the last of its graphs.

    def run(self, function: Callable[[Tensors], Outputs], inputs: Tensors, variant: Hashable = None) -> Outputs:
        """Return `function(inputs)`, in tensors that the next call may overwrite.

        Args:
            function: Its work may depend only on the inputs' shapes and on `variant`, and must be safe to repeat.
            inputs: They are moved to the device if they are not there.
            variant: Anything else that the function's work depends on.
        """
        key = (variant, *((name, tensor.shape) for name, tensor in inputs.items()))
        recording = self._recordings.get(key)
        if recording:
            for name, tensor in inputs.items():
                recording.inputs[name].copy_(tensor, non_blocking=True)
            recording.replay()
            return recording.outputs

        inputs = {name: tensor.to(self._device, non_blocking=True, copy=self.active) for name, tensor in inputs.items()}
        if self._recorder:
            try:
                self._recordings[key] = self._record(self._recorder, function, inputs)
            except Exception as error:  # CUDA, the allocator and the model's code share no narrower class.
                step_aside(f"CUDA graphs for {self._purpose}", error)
                self._recorder = None
                self._recordings.clear()
            else:
                return self.run(function, inputs, variant)
        return function(inputs)

    def _record(self, recorder: Recorder, function: Callable[[Tensors], Outputs], inputs: Tensors) -> _Recording:
        def work() -> Outputs:
            # Autocast keeps its casts of the weights, and a graph must make them again once the weights have changed.
            kind = self._device.type
            with torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False):
                return function(inputs)

        with self._keeping_random_state():
            expected = [output.clone() for output in work()]
        with self._keeping_random_state():
            replay, outputs = recorder.record(work)
        for output in outputs:
            output.fill_(torch.nan)  # What the plain call left there must not pass for the replay's result.
        with self._keeping_random_state():
            replay()
        for output, wanted in zip(outputs, expected, strict=True):
            require_close(output, wanted, self._dtype)
        return _Recording(inputs, replay, outputs)

    def _keeping_random_state(self) -> AbstractContextManager[None]:
        """Give each trial the same dropout, and leave a run's random numbers as if there had been no trial."""
        return torch.random.fork_rng([self._device] if self._device.type == "cuda" else [])

"""Memory that finalisers hand over, to be dealt with by a later call of the user's.

The collector runs a finaliser at any moment, such as while another library captures a CUDA graph.
Freeing memory, or waiting for every stream, would spoil that capture.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable

from cuda.bindings.driver import CUstreamCaptureMode, CUstreamCaptureStatus

from lanewise.core.device import Memory
from lanewise.core.errors import DeviceError
from lanewise.targets.cuda.driver import Current, call


class Leftovers:
    """It takes no lock: a piece of memory belongs to whoever pops it, which is atomic."""

    def __init__(self, current: Current, stream: int, follow_all: Callable[[], None]) -> None:
        """`follow_all` makes the Tensors' `stream` wait for every other."""
        self._current, self._stream, self._follow_all = current, stream, follow_all
        #: Ours, which the streams of the library that it was lent to may still be using.
        self.returned: deque[Memory] = deque()
        #: Other libraries', which our stream may still be using.
        self._borrowed: deque[object] = deque()
        #: The addresses of blocks that the pool has no room for.
        self.unwanted: deque[int] = deque()

    def give_back(self, owner: object) -> None:
        """Wait for our stream, so that `owner` may recycle its memory.

        This alone is not put off: JAX cannot donate a buffer that is still held. In the relaxed
        mode, a thread may wait for any stream that is not itself part of a capture.
        """
        with contextlib.suppress(DeviceError), self._current:
            if self._is_captured():
                self._borrowed.append(owner)
                return
            relaxed = CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                call("cuStreamSynchronize", self._stream)
            finally:
                call("cuThreadExchangeStreamCaptureMode", mode)

    def settle(self) -> None:
        """Deal with all that has been handed over. What the driver refuses stays for next time."""
        if not (self.returned or self._borrowed or self.unwanted):
            return
        with contextlib.suppress(DeviceError), self._current:
            if self._is_captured():
                return
            self._take_back()
            for _ in range(len(self._borrowed)):
                with contextlib.suppress(IndexError):  # another thread was quicker
                    self.give_back(self._borrowed.popleft())
            self._free()

    def _is_captured(self) -> bool:
        """Our stream joins a capture when it is made to wait for a stream that is in one."""
        status = call("cuStreamIsCapturing", self._stream)
        return bool(status != CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def _take_back(self) -> None:
        taken: list[Memory] = []
        try:
            with contextlib.suppress(IndexError):
                while True:
                    taken.append(self.returned.popleft())
            if taken:
                self._follow_all()
        except BaseException:
            self.returned.extend(taken)
            raise

    def _free(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                address = self.unwanted.popleft()
                try:
                    call("cuStreamSynchronize", self._stream)
                    call("cuMemFree", address)
                except DeviceError:
                    self.unwanted.append(address)
                    raise

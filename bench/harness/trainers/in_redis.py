"""Rows in Redis, with row-wise Adagrad in the trainer."""

import socket
import time

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from harness.arrays import Arrays
from harness.shape import ACCUMULATOR, EPS, LR, Floats, Ids, Shape
from harness.trainers import Settings, Trainer
from harness.trainers.layers import thread_counts

Bytes = NDArray[np.uint8]
# Redis parses one command while the next arrives, and is slower on very long ones.
_KEYS_IN_A_COMMAND = 2048


def _head(size: int) -> bytes:
    return b"$%d\r\n" % size


def _strings(*columns: Ids | Floats) -> Bytes:
    """A line for each row of the columns, which has each as a bulk string."""
    pieces = []
    for column in columns:
        data = column.view(np.uint8).reshape(len(column), -1)
        head, tail = (np.frombuffer(text, np.uint8) for text in (_head(data.shape[1]), b"\r\n"))
        pieces += [np.tile(head, (len(data), 1)), data, np.tile(tail, (len(data), 1))]
    return np.hstack(pieces)


class Redis(Trainer):
    """A step is pipelined MGETs of the distinct ids, then MSETs. A value is a row and its state.

    All keys and values have one size, so NumPy writes and reads the protocol. That is several
    times as fast as a client library, which makes an object of each.
    """

    def __init__(self, shape: Shape, arrays: Arrays, address: str) -> None:
        host, port = address.split(":")
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._dim = shape.dim
        self._gradient = torch.tensor(arrays.gradient[0])
        for ids, block in arrays.initial_blocks(shape.rows):
            self._set(ids, np.pad(block, ((0, 0), (0, 1)), constant_values=ACCUMULATOR))

    def settings(self) -> Settings:
        return thread_counts()

    def prepare(self, batches: Ids) -> list[Tensor]:
        return list(torch.from_numpy(batches[:, 0]))

    def step(self, batch: Tensor) -> float:
        _, distinct, slots, values = self._look_up(batch)
        looked_up = time.perf_counter()
        sums = torch.zeros(len(distinct), self._dim).index_add_(0, slots, self._gradient)
        rows, squares = values[:, :-1], values[:, -1:]
        squares += sums.square().mean(1, keepdim=True)
        rows.addcmul_(sums, -LR / (squares.sqrt() + EPS))
        self._set(distinct, values.numpy())
        return looked_up

    def read(self, ids: Ids) -> ArrayLike:
        return self._look_up(torch.from_numpy(ids))[0].numpy()[None]

    def _look_up(self, ids: Tensor) -> tuple[Tensor, Ids, Tensor, Tensor]:
        distinct, slots = torch.unique(ids, sorted=False, return_inverse=True)
        values = torch.from_numpy(self._get(distinct.numpy()))
        return values[:, :-1].index_select(0, slots), distinct.numpy(), slots, values

    def _get(self, ids: Ids) -> Floats:
        values = np.empty((len(ids), self._dim + 1), np.float32)
        size = values[0].nbytes
        head = len(_head(size))
        for part in self._send(b"MGET", _strings(ids), 1):
            out = values[part].view(np.uint8)
            self._expect(b"*%d\r\n" % len(out))
            reply = np.frombuffer(self._receive(len(out) * (head + size + 2)), np.uint8)
            out[:] = reply.reshape(len(out), -1)[:, head:-2]
        return values

    def _set(self, ids: Ids, values: Floats) -> None:
        self._expect(b"+OK\r\n" * len(self._send(b"MSET", _strings(ids, values), 2)))

    def _send(self, command: bytes, lines: Bytes, strings_in_a_line: int) -> list[slice]:
        step = _KEYS_IN_A_COMMAND
        parts = [slice(first, first + step) for first in range(0, len(lines), step)]
        for part in parts:
            count = 1 + strings_in_a_line * len(lines[part])
            self._socket.sendall(b"*%d\r\n$4\r\n%s\r\n" % (count, command), socket.MSG_MORE)
            self._socket.sendall(lines[part].data)
        return parts

    def _receive(self, size: int) -> bytes:
        return self._socket.recv(size, socket.MSG_WAITALL)

    def _expect(self, reply: bytes) -> None:
        if (received := self._receive(len(reply))) != reply:
            raise RuntimeError(f"Redis answered {received[:100]!r}")

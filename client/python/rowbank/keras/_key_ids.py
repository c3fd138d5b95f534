"""Computes the ids of string keys, their XXH3-64 with no seed, in operations that can be exported.

XXH3 has one algorithm for each range of lengths. Each takes a vector of keys in its range and their
int32 lengths, and returns uint64 hashes.
"""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from rowbank.keras._bridge import Tensor, checked
from rowbank.keras._initial_values import xorshift

_MAX_KEY_BYTES = 16_384
_STRIPE = 64
_BLOCK = 1024
_LOW_32 = 0xFFFFFFFF

_PRIME32_1 = 0x9E3779B1
_PRIME32_2 = 0x85EBCA77
_PRIME32_3 = 0xC2B2AE3D
_PRIME64_1 = 0x9E3779B185EBCA87
_PRIME64_2 = 0xC2B2AE3D27D4EB4F
_PRIME64_3 = 0x165667B19E3779F9
_PRIME64_4 = 0x85EBCA77C2B2AE63
_PRIME64_5 = 0x27D4EB2F165667C5
_PRIME_MX1 = 0x165667919E3779F9
_PRIME_MX2 = 0x9FB21C651E98DF25
_INITIAL_ACCUMULATORS = (
    *(_PRIME32_3, _PRIME64_1, _PRIME64_2, _PRIME64_3),
    *(_PRIME64_4, _PRIME32_2, _PRIME64_5, _PRIME32_1),
)
_SECRET = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671f"
    "cb79e64eccc0e578825ad07dccff7221b8084674f743248ee03590e6813a264c"
    "3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364"
    "eac5ac8334d3ebc3c581a0fffa1363eb170ddd51b7f0da49d316552629d4689e"
    "2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)
_HASH_OF_EMPTY = 0x2D06800538D394C2


def key_ids(keys: Tensor) -> Tensor:
    """Returns `rowbank.key_id` of each key, as int64."""
    keys = tf.convert_to_tensor(keys, tf.string)
    flat = checked(
        tf.reshape(keys, [-1]),
        tf.reduce_all(tf.strings.length(keys) <= _MAX_KEY_BYTES),
        f"a key is longer than the limit of {_MAX_KEY_BYTES} bytes",
    )
    ids = tf.reshape(_traced_hash(flat), tf.shape(keys))
    ids.set_shape(keys.shape)
    return ids


def _hash(keys: Tensor) -> Tensor:
    algorithms = {  # By the shortest length that each takes.
        0: _hash_empty,
        1: _hash_1_to_3,
        4: _hash_4_to_8,
        9: _hash_9_to_16,
        17: _hash_17_to_128,
        129: _hash_129_to_240,
        241: _hash_long,
    }
    lengths = tf.strings.length(keys)
    ranges = tf.searchsorted(list(algorithms), lengths, side="right") - 1
    places = tf.dynamic_partition(tf.range(tf.size(keys)), ranges, len(algorithms))
    hashes = [
        tf.bitcast(algorithm(tf.gather(keys, place), tf.gather(lengths, place)), tf.int64)
        for algorithm, place in zip(algorithms.values(), places, strict=True)
    ]
    return tf.dynamic_stitch(places, hashes)


# It is traced once in a process, and all the callers in a SavedModel share it.
_traced_hash = tf.function(_hash, [tf.TensorSpec([None], tf.string)], autograph=False)


def _hash_empty(keys: Tensor, lengths: Tensor) -> Tensor:
    return tf.fill(tf.shape(keys), np.uint64(_HASH_OF_EMPTY))


def _hash_1_to_3(keys: Tensor, lengths: Tensor) -> Tensor:
    word = _head(keys, 8)[:, 0]
    first, middle, last = (_from_byte(word, at) & 0xFF for at in (0, lengths // 2, lengths - 1))
    combined = last | _left(_unsigned(lengths), 8) | _left(first, 16) | _left(middle, 24)
    secret = int(_secret(0, 8)[0])
    x = combined ^ ((secret & _LOW_32) ^ (secret >> 32))
    return xorshift(xorshift(xorshift(x, 33) * _PRIME64_2, 29) * _PRIME64_3, 32)


def _hash_4_to_8(keys: Tensor, lengths: Tensor) -> Tensor:
    word = _head(keys, 8)[:, 0]
    x = (_left(word, 32) | _from_byte(word, lengths - 4)) ^ (_secret(8, 8) ^ _secret(16, 8))
    x = (x ^ _rotate_left(x, 49) ^ _rotate_left(x, 24)) * _PRIME_MX2
    x = (x ^ (_right(x, 35) + _unsigned(lengths))) * _PRIME_MX2
    return xorshift(x, 28)


def _hash_9_to_16(keys: Tensor, lengths: Tensor) -> Tensor:
    low = _head(keys, 8)[:, 0] ^ (_secret(24, 8) ^ _secret(32, 8))
    high = _tail(keys, 8)[:, 0] ^ (_secret(40, 8) ^ _secret(48, 8))
    swapped = tf.bitcast(tf.reverse(tf.bitcast(low, tf.uint8), [1]), tf.uint64)
    return _avalanche(_unsigned(lengths) + swapped + high + _folded_product(low, high))


def _hash_17_to_128(keys: Tensor, lengths: Tensor) -> Tensor:
    # Round i mixes the i-th 16 bytes from the start and the i-th from the end.
    rounds = [0, 1, 2, 3, 3, 2, 1, 0]
    secret = _secret(0, 128).reshape(4, 2, 2)[rounds, [0] * 4 + [1] * 4].ravel()
    mixed = _mix(tf.concat([_head(keys, 64), _tail(keys, 64)], 1) ^ secret)
    used = lengths[:, None] > [32 * i for i in rounds]
    return _avalanche(_unsigned(lengths) * _PRIME64_1 + _sum(mixed, used))


def _hash_129_to_240(keys: Tensor, lengths: Tensor) -> Tensor:
    secret = np.concatenate([_secret(0, 128), _secret(3, 112), _secret(119, 16)])
    mixed = _mix(tf.concat([_head(keys, 240), _tail(keys, 16)], 1) ^ secret)
    x = _avalanche(_unsigned(lengths) * _PRIME64_1 + tf.reduce_sum(mixed[:, :8], 1))
    used = lengths[:, None] >= [*range(144, 241, 16), 0]
    return _avalanche(x + _sum(mixed[:, 8:], used))


def _hash_long(keys: Tensor, lengths: Tensor) -> Tensor:
    secret = np.stack([_secret(8 * stripe, _STRIPE) for stripe in range(_BLOCK // _STRIPE)])

    def add_block(start: Tensor, accumulators: Tensor) -> tuple[Tensor, Tensor]:
        """Reads only the keys that reach this block. The last stripe is left, even if whole."""
        places = tf.where(lengths > start)
        remaining = tf.gather_nd(lengths, places)[:, None] - start
        block = _head(tf.strings.substr(tf.gather_nd(keys, places), start, _BLOCK), _BLOCK)
        used = remaining > list(range(_STRIPE, _BLOCK + 1, _STRIPE))
        terms = _stripe_terms(tf.reshape(block, [-1, *secret.shape]), secret)
        x = tf.gather_nd(accumulators, places) + _sum(terms, used[:, :, None])
        scrambled = (xorshift(x, 47) ^ _secret(128, _STRIPE)) * _PRIME32_1
        x = tf.where(remaining > _BLOCK, scrambled, x)
        return start + _BLOCK, tf.tensor_scatter_nd_update(accumulators, places, x)

    longest = tf.reduce_max(lengths)
    initial = tf.tile(np.array([_INITIAL_ACCUMULATORS], np.uint64), [tf.size(keys), 1])
    _, accumulators = tf.while_loop(
        lambda start, _: start < longest, add_block, (0, initial), parallel_iterations=1
    )
    accumulators += _stripe_terms(_tail(keys, _STRIPE), _secret(121, _STRIPE))
    merged = tf.reduce_sum(_mix(accumulators ^ _secret(11, _STRIPE)), 1)
    return _avalanche(_unsigned(lengths) * _PRIME64_1 + merged)


def _stripe_terms(stripes: Tensor, secret: NDArray[np.uint64]) -> Tensor:
    """What stripes of eight words add to the eight accumulators."""
    x = stripes ^ secret
    neighbours = tf.reshape(tf.reverse(tf.reshape(stripes, [-1, 2]), [1]), tf.shape(stripes))
    return neighbours + (x & _LOW_32) * _right(x, 32)


def _mix(words: Tensor) -> Tensor:
    return _folded_product(words[:, 0::2], words[:, 1::2])


def _folded_product(a: Tensor, b: Tensor) -> Tensor:
    """The xor of the halves of the 128-bit product."""
    a_low, a_high, b_low, b_high = a & _LOW_32, _right(a, 32), b & _LOW_32, _right(b, 32)
    first = a_high * b_low + _right(a_low * b_low, 32)
    second = a_low * b_high + (first & _LOW_32)
    return (a * b) ^ (a_high * b_high + _right(first, 32) + _right(second, 32))


def _avalanche(x: Tensor) -> Tensor:
    return xorshift(xorshift(x, 37) * _PRIME_MX1, 32)


def _sum(terms: Tensor, used: Tensor) -> Tensor:
    return tf.reduce_sum(terms * _unsigned(used), 1)


def _head(keys: Tensor, size: int) -> Tensor:
    """The first `size` bytes as little-endian words, with zeros after a shorter key."""
    return tf.bitcast(tf.io.decode_raw(keys, tf.int64, fixed_length=size), tf.uint64)


def _tail(keys: Tensor, size: int) -> Tensor:
    """The last `size` bytes as little-endian words, with zeros before a shorter key."""
    return _head(tf.strings.substr(tf.strings.join([bytes(size), keys]), -size, size), size)


def _secret(start: int, size: int) -> NDArray[np.uint64]:
    return np.frombuffer(_SECRET[start : start + size], "<u8").astype(np.uint64)


def _from_byte(word: Tensor, at: Tensor) -> Tensor:
    return _right(word, _unsigned(8 * at))


def _rotate_left(x: Tensor, bits: int) -> Tensor:
    return _left(x, bits) | _right(x, 64 - bits)


def _left(x: Tensor, bits: Tensor) -> Tensor:
    return tf.bitwise.left_shift(x, bits)


def _right(x: Tensor, bits: Tensor) -> Tensor:
    return tf.bitwise.right_shift(x, bits)


def _unsigned(x: Tensor) -> Tensor:
    return tf.cast(x, tf.uint64)

"""Real keys that share their XXH3-64.

For 17 to 128 bytes, XXH3 multiplies the first 8, XORed with the start of its published secret, by
the next 8, likewise XORed. A key that begins with the secret makes the product zero, so the next 8
do not count.
"""

_SECRET = bytes.fromhex("b8fe6c3923a44bbe")


def colliding(middle, end=b"and sixteen more"):
    """Keys with the same `end` collide. `middle` has 8 bytes."""
    return _SECRET + middle + end


FIRST, SECOND = colliding(b"first..."), colliding(b"second..")

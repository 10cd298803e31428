import hashlib


def print_digest(name, *arrays):
    """A line that changes with any bit of the NumPy arrays."""
    print(name, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16])

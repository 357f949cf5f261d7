"""Stands in for SGLang's compiled kernels. Any of them can be imported, and raises if called."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*_, **__):
        raise NotImplementedError(f"SGLang's compiled kernel {name} is not installed")

    return absent

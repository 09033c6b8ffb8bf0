"""The one error for whatever a model asks and the kernels cannot do."""


def unsupported(what: str, use: str = '"sdpa" or "eager"') -> ValueError:
    return ValueError(f"flashkernels does not support {what}. Use attn_implementation={use}.")

"""The kernels as an attention implementation of Hugging Face transformers."""

OLDEST = "5.4.0"


def register() -> None:
    """Make `attn_implementation="flashkernels"` work in transformers. A second call does no harm."""
    install = f'Run: pip install "transformers>={OLDEST}"'
    try:
        import transformers
    except ModuleNotFoundError as error:
        if error.name != "transformers":
            raise
        raise ModuleNotFoundError(
            f"flashkernels.register() needs transformers. {install}", name="transformers"
        ) from None
    from packaging.version import Version  # transformers depends on it

    if Version(transformers.__version__) < Version(OLDEST):
        raise ImportError(
            f"flashkernels cannot read the masks of transformers {transformers.__version__}. {install}"
        )
    from .selection import add_implementation

    add_implementation()

"""The machinery of `foveal bench`. The command and its JSON are stable; these modules are not."""

__all__: list[str] = []

"""The recipes that ship with buildkit. They use its public API only."""

from __future__ import annotations

from buildkit import RecipeFolders, hookimpl


@hookimpl
def buildkit_recipe_folders() -> list[RecipeFolders]:
    return [
        RecipeFolders(
            __name__, tools=["cuda", "cuda_toolkit", "fallback_tools", "gcc", "halide_llvm", "meson", "python_tools"]
        )
    ]

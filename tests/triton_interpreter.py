"""Triton's interpreter, less two pieces of work that take half of its time and change no result."""

from dataclasses import replace


def drop_repeated_work():
    """Call it once TRITON_INTERPRET is set, in a process that compiles no Triton kernel."""
    from triton.runtime import interpreter

    # It searches and patches the whole language at every call of a Triton function.
    patch, patched = interpreter._patch_lang, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patch(function)
            patched.add(function.__module__)
        return interpreter._LangPatchScope()  # with nothing to restore

    interpreter._patch_lang = patch_once
    # It repeats each integer operation in 64 bits, for an assertion that it never makes.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

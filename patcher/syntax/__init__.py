"""Read Python by its structure, with the standard library's `ast`.

Nothing here imports libcst, which takes longer to load than `verify` takes to run.
"""

"""The `rsel` command.

A command is a class of flags, in `project_flags` or `folder_flags`, and a function that takes them. `main` pairs the
two. The modules of flags must import nothing heavy, so that `--help` is instant.
"""

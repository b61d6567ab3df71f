from rsel_backend.cli.labels_file import PathFinder, read_lines
from rsel_backend.kinds.registry import offline


def read_labels(file, paths, folder=None):
    return read_lines(file, PathFinder(paths, folder, file.parent), offline())

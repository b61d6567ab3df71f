from rsel_backend.cli.labels_file import read_lines
from rsel_backend.kinds.registry import offline
from rsel_backend.media.path_finder import PathFinder


def read_labels(file, paths, folder=None):
    return read_lines(file, PathFinder(paths, folder, file.parent), offline())

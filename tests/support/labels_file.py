from rsel_backend.cli.album import FileAlbum
from rsel_backend.cli.label_sources import read_source
from rsel_backend.cli.labels_file import Labels
from rsel_backend.kinds.registry import offline


def read_labels(file, paths, folder=None, kind=None):
    given = read_source(file, FileAlbum(paths, lambda _: b"", file.parent, folder), offline(kind or "classes"))
    return Labels(given.labels, given.accepted)

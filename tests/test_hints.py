import pytest

from rsel_backend.encoders.encoder import Encoder
from rsel_backend.errors import RselError
from rsel_backend.hints import completed


def test_a_hint_repeats_the_data_dir_only_if_it_was_given(started):
    folder = started.settings.data_dir
    assert f"rsel accept 1 --data-dir {folder}" in started.run("audit", 1, "--size", 9, "--data-dir", folder).stdout
    assert f"rsel finish 1 --data-dir {folder} --stop" in completed("`rsel finish 1 --stop`, `rsel select x`")
    assert "--data-dir" not in started.run("audit", 1, "--cancel").stdout + completed("rsel status")


def test_a_mistyped_encoder_is_not_a_fault_of_the_network():
    with pytest.raises(RselError, match=r"no preset or folder of that name\. Did you mean balanced\?"):
        Encoder("balnced").encode([])

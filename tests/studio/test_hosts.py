"""The policy's verdicts on addresses, which opens no connection; and the fetcher, on servers of our own."""

import os
import re
import socket
import time

import pytest

from rsel_backend.errors import UnreadableImage
from rsel_backend.studio import images
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.hosts import HostPolicy
from tests.support.servers import echo_server

PUBLIC = "192.31.196.1"  # never connected to: `dns` stops every connection but those to loopback


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """Each name's answers in turn, of which the last repeats. `dialled` lists where connections were meant to go."""
    answers, resolve, connect = {"dialled": []}, socket.getaddrinfo, socket.create_connection

    def fake_resolve(host, port, *args, **options):
        if host.endswith(".test"):
            if host not in answers:
                raise socket.gaierror
            host = answers[host].pop(0) if len(answers[host]) > 1 else answers[host][0]
        return resolve(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)

    def fake_connect(address, *args, **options):
        answers["dialled"].append(address[0])
        if address[0] != "127.0.0.1":
            raise ConnectionRefusedError("the test made no connection")
        return connect(address, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", fake_resolve)
    monkeypatch.setattr(socket, "create_connection", fake_connect)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return answers


def fetch(image, rules=None, studio="http://studio.test"):
    return images.ImageFetcher(StudioClient(studio, "secret"), hosts=HostPolicy(rules)).fetch(1, image)


@pytest.mark.parametrize("rules", [None, "", "public"])
def test_the_default_allows_public_addresses_alone(rules):
    private = (
        "10.1.2.3 172.16.0.1 192.168.0.1 127.0.0.2 0.0.0.0 100.64.0.1 169.254.7.7 168.63.129.16 192.0.0.192 224.0.1.1 "
        ":: ::1 fd00::1 fe80::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::10.1.2.3 ::ffff:0:10.1.2.3 64:ff9b::10.1.2.3 "
        "64:ff9b:1::1 2002:a01:203:: 2001:0:1:2::"
    )
    public = [PUBLIC, f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}", "2620:4f:8000::1"]
    assert [each for each in private.split() + public if HostPolicy(rules).allows("a.test", 80, each)] == public


@pytest.mark.parametrize(
    ("rules", "host", "address", "allowed"),
    [
        ("any.test", "any.test", "169.254.7.7", False),
        ("0.0.0.0/0", "any.test", "169.254.7.7", False),
        ("169.254.7.7", "any.test", "169.254.7.7", True),
        ("any.test:80", "any.test", "10.1.2.3", True),
        ("any.test:81, 10.1.2.3:81", "any.test", "10.1.2.3", False),
        ("[fd00::1]:80", "any.test", "fd00::1", True),
        ("fd00::/8", "any.test", "fd00::1", True),
        ("other.test", "any.test", PUBLIC, False),
        ("*", "any.test", "::ffff:169.254.7.7", False),
        ("public", "any.test", "10.1.2.3", False),
        ("public", "any.test", "::ffff:127.0.0.1", False),
        ("public", "any.test", "192.31.196.1", True),
        ("public, 10.0.0.0/8", "any.test", "10.1.2.3", True),
        ("*.Photos.test", "a.photos.test", "10.1.2.3", True),
        ("*.photos.test", "a.photos.test.other.test", "10.1.2.3", False),
    ],
)
def test_verdicts(rules, host, address, allowed):
    assert HostPolicy(rules).allows(host, 80, address) is allowed


def test_a_rule_that_is_a_url_is_refused():
    with pytest.raises(ValueError, match="RSEL_IMAGE_HOSTS holds 'http://a'"):
        HostPolicy("http://a")


def test_another_port_of_label_studios_machine_is_not_called_until_it_is_set_as_the_refusal_says(dns):
    dns["minio.test"] = ["127.0.0.1"]
    with echo_server() as studio, echo_server() as other:
        assert fetch("/static/a.png", studio=studio.url) == b"/static/a.png"
        port = other.url.rpartition(":")[2]
        for host in ("127.0.0.1", "minio.test", "2130706433"):
            for image in (f"http://{host}:{port}/a.png", f"/data/a.png?to=http://{host}:{port}/a.png"):
                with pytest.raises(UnreadableImage, match="has the private address 127") as refused:
                    fetch(image, studio=studio.url)
                assert other.paths == []
                setting = re.search("RSEL_IMAGE_HOSTS='(.+)'", str(refused.value))[1]
                assert (setting, fetch(image, setting, studio.url)) == (f"public,{host}:{port}", b"/a.png")
                other.paths.clear()


def test_the_connection_goes_to_the_address_that_was_checked(dns):
    dns["rebound.test"] = [PUBLIC, "127.0.0.1"]
    with echo_server() as other, pytest.raises(UnreadableImage, match="the test made no connection"):
        fetch(other.url.replace("127.0.0.1", "rebound.test"))
    assert (dns["dialled"], other.paths) == ([PUBLIC], [])


def test_a_proxy_is_given_only_names_that_cannot_lead_inside(dns, monkeypatch):
    dns.update({"public.test": [PUBLIC], "private.test": ["10.1.2.3"]})
    with echo_server() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        for image in ("https://private.test/a", "https://unknown.test/a", "http://public.test/a", "http://10.1.2.3/a"):
            with pytest.raises(UnreadableImage, match="RSEL_IMAGE_HOSTS="):
                fetch(image)
        assert dns["dialled"] == []
        assert fetch("http://unknown.test/a", "unknown.test") == b"http://unknown.test/a"
        with pytest.raises(UnreadableImage, match="501"):  # it was asked for a tunnel, which it cannot make
            fetch("https://public.test/a")
        monkeypatch.setenv("NO_PROXY", "public.test")
        with pytest.raises(UnreadableImage, match="the test made no connection"):
            fetch("http://public.test/a")
    assert dns["dialled"] == ["127.0.0.1", "127.0.0.1", PUBLIC]


def test_a_server_that_drips_is_given_up_on(monkeypatch):
    def drip(handler):
        handler.send_response(200)
        handler.end_headers()
        try:
            while True:
                handler.connection.send(b"x", socket.MSG_NOSIGNAL if hasattr(socket, "MSG_NOSIGNAL") else 0)
                time.sleep(0.02)
        except OSError:
            pass

    monkeypatch.setattr(images, "MAX_SECONDS", 0.2)
    with echo_server(drip) as other, pytest.raises(UnreadableImage, match="took more than"):
        fetch(f"{other.url}/a.png", "127.0.0.1")

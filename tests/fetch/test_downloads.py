import base64
import gzip
import hashlib
import os
import random
import shutil
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from buildkit import FetchError
from buildkit.fetch.limits import Limits
from buildkit.model.pins import Source

FILE = random.Random(1).randbytes(100_000)
DIGEST = hashlib.sha256(FILE).hexdigest()


def got(run, *sources):
    return run.fetch("tiny", sources).files[0][1].read_bytes()


def failure(run, *sources):
    with pytest.raises(FetchError) as caught:
        run.fetch("tiny", sources)
    return str(caught.value)


def cut_after(size, content=FILE):
    return lambda handler: handler.reply(200, content[:size], {"Content-Length": len(content)})


def redirect(url):
    return lambda handler: handler.reply(302, headers={"Location": url})


def test_a_file_is_downloaded_once_whatever_its_url(fetcher, server, pin):
    assert got(fetcher(), pin(FILE, server.offer("/a.tar", FILE))) == FILE
    assert got(fetcher(), pin(FILE, server.url + "/renamed.tar")) == FILE
    assert server.paths == ["/a.tar"]


def test_a_server_that_closes_after_4_of_10_mb_is_resumed(fetcher, server, pin):
    large = FILE * 100
    assert got(fetcher(), pin(large, server.offer("/a", [cut_after(4_000_000, large), large]))) == large
    assert [headers["Range"] for _, headers in server.seen] == [None, "bytes=4000000-"]


def test_a_download_cut_every_time_is_called_truncated_and_the_next_run_resumes_it(fetcher, server, pin):
    text = failure(fetcher(), pin(FILE, server.offer("/a", cut_after(40_000))))
    assert "truncated" in text and "40,000 of 100,000" in text and "checksum" not in text

    assert got(fetcher(), pin(FILE, server.offer("/b", FILE))) == FILE
    assert server.seen[-1][1]["Range"] == "bytes=40000-"


@pytest.mark.parametrize("left", [b"junk", FILE + b"junk", FILE], ids=["wrong", "too long", "whole"])
def test_whatever_a_killed_run_left_behind_the_right_file_comes(fetcher, server, pin, tmp_path, said, left):
    (tmp_path / "cache/downloads").mkdir(parents=True)
    (tmp_path / f"cache/downloads/{DIGEST}.part").write_bytes(left)
    assert got(fetcher(), pin(FILE, server.offer("/a", FILE))) == FILE
    assert not said.warnings


@pytest.mark.parametrize(
    "second",
    [lambda h: h.reply(200, FILE), lambda h: h.reply(206, FILE[5:], {"Content-Range": "bytes 5-99999/100000"})],
    ids=["ignores the range", "sends another range"],
)
def test_a_server_that_cannot_resume_starts_again(fetcher, server, pin, second):
    assert got(fetcher(), pin(FILE, server.offer("/a", [cut_after(40_000), second, FILE]))) == FILE


def test_passing_trouble_is_retried_and_a_missing_file_is_not(fetcher, server, pin):
    urls = server.url + "/gone", server.offer("/a", [lambda handler: None, 503, 429, FILE])
    assert got(fetcher(), pin(FILE, *urls)) == FILE
    assert server.paths == ["/gone", "/a", "/a", "/a", "/a"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"<!DOCTYPE html><html><title>Sign in to\n Wi-Fi</title>", "a web page titled 'Sign in to Wi-Fi'"),
        (b'{"error": "quota"}', '{"error": "quota"}'),
        (b"<?xml version='1.0'?><Error>NoSuchKey", "NoSuchKey"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"", "an empty answer"),
        (b"\x1b[2Jgone", "\\x1b[2Jgone"),
        (403, "HTTP 403"),
        (500, "HTTP 500"),
        (redirect("/bad"), "limit of 10 redirects"),
        (redirect("http://[broken"), "IPv6"),
        (lambda handler: handler.wfile.write(b"SSH-2.0\r\n"), "SSH-2.0"),
        (lambda h: h.reply(200, gzip.compress(FILE), {"Content-Encoding": "gzip"}), "Content-Encoding gzip"),
    ],
)
def test_what_came_instead_of_the_file_is_named_and_the_next_url_is_tried(fetcher, server, pin, answer, words):
    bad = server.offer("/bad", answer)
    text = failure(fetcher(), pin(FILE, bad))
    assert words in text and bad in text
    assert got(fetcher(), pin(FILE, bad, server.offer("/good", FILE))) == FILE


def test_a_gzip_file_labelled_as_gzip_encoded_keeps_its_bytes(fetcher, server, pin):
    packed = gzip.compress(FILE)
    url = server.offer("/a.tar.gz", lambda handler: handler.reply(200, packed, {"Content-Encoding": "gzip"}))
    assert got(fetcher(), pin(packed, url)) == packed


def test_a_repacked_archive_gives_both_digests_the_url_and_how_to_pin_the_commit(fetcher, server, pin, tmp_path):
    url = server.offer("/v1.tar.gz", FILE[::-1])
    text = failure(fetcher(), pin(FILE, url))
    for words in (DIGEST, hashlib.sha256(FILE[::-1]).hexdigest(), url, "commit ="):
        assert words in text
    assert not [path for path in (tmp_path / "cache/downloads").iterdir() if path.suffix != ".lock"]


def test_a_wrong_digest_is_never_passed_over_in_silence(fetcher, server, pin, said):
    bad = server.offer("/bad", FILE[::-1])
    got(fetcher(), pin(FILE, bad, server.offer("/good", FILE)))
    got(fetcher(), pin(FILE[1:], bad), pin(FILE[2:], server.offer("/other", FILE[2:]), name="wheel"))
    assert len(said.warnings) == 2
    assert all("wrong checksum" in line and bad in line for line in said.warnings)


def test_a_fall_back_to_another_source_is_said_in_one_line(fetcher, server, pin, said):
    sources = pin(b"tarball", server.url + "/gone", name="tarball"), pin(FILE, server.offer("/w", FILE), name="wheel")
    assert fetcher().fetch("tiny", sources).source.name == "wheel"
    assert len(said.notes) == 1 and "wheel" in said.notes[0] and "tarball" in said.notes[0]

    assert fetcher().fetch("tiny", sources).source.name == "wheel"
    assert server.paths == ["/gone", "/w"]


def test_a_changed_byte_in_the_cache_is_noticed_named_and_repaired(fetcher, server, pin, said):
    source = pin(FILE, server.offer("/a.tar", FILE))
    path = fetcher().fetch("tiny", [source]).files[0][1]
    path.write_bytes(FILE[:-1] + b"x")
    assert got(fetcher(), source) == FILE
    assert str(path) in said.warnings[0] and "damaged" in said.warnings[0]

    path.write_bytes(FILE[:-1] + b"x")
    assert "damaged" in failure(fetcher(offline=True), source)


def test_a_host_that_does_not_answer_is_asked_once_in_a_run(fetcher, server, pin):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = f"http://127.0.0.1:{silent.getsockname()[1]}"
        run = fetcher(limits=Limits(silence_seconds=0.3))
        assert "no answer in time" in failure(run, pin(b"one", f"{dead}/one"))
        assert "cannot reach" in failure(run, pin(b"two", f"{dead}/two"))
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_closed_port_is_named_and_passed_over(fetcher, server, pin, closed_port):
    dead = f"http://{closed_port}/a"
    assert f"cannot reach {closed_port}: Connection refused" in failure(fetcher(), pin(FILE, dead))
    assert got(fetcher(), pin(FILE, dead, server.offer("/a", FILE))) == FILE


def test_the_archives_of_a_source_download_at_the_same_time(fetcher, server, pin):
    together = threading.Barrier(3, timeout=30)

    def when_all_ask(handler):
        together.wait()
        handler.reply(200, handler.path.encode())

    archives = [pin(path.encode(), server.offer(path, when_all_ask)).archives[0] for path in ("/a", "/b", "/c")]
    fetched = fetcher().fetch("tiny", [Source(archives=archives)])
    assert [path.read_bytes() for _, path in fetched.files] == [b"/a", b"/b", b"/c"]


def test_runs_that_share_a_cache_download_a_file_once(fetcher, server, pin):
    source = pin(FILE, server.offer("/a", FILE))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda run: got(run, source), [fetcher() for _ in range(8)])) == [FILE] * 8
    assert server.paths == ["/a"]


def test_leaving_the_run_frees_a_caller_that_waits_for_a_silent_server(fetcher, server, pin):
    asked, over = threading.Event(), threading.Event()
    source = pin(FILE, server.offer("/a", lambda handler: (asked.set(), over.wait(60))))
    with ThreadPoolExecutor(1) as pool:
        with fetcher() as run:
            waiting = pool.submit(failure, run, source)
            assert asked.wait(30)
        assert "cancelled" in waiting.result(20)
    over.set()


@pytest.mark.parametrize("length", [10**15, None], ids=["announced", "endless"])
def test_a_download_past_the_limit_is_refused(fetcher, server, pin, length):
    def flood(handler):
        handler.reply(200, headers={"Content-Length": length})
        while True:
            handler.wfile.write(FILE)

    run = fetcher() if length else fetcher(limits=Limits(download_bytes=2**21))
    assert "larger than the limit" in failure(run, pin(FILE, server.offer("/a", flood)))


def test_an_endless_body_of_a_redirect_is_not_read(fetcher, server, pin):
    def flood(handler):
        handler.reply(302, headers={"Content-Length": None, "Location": "/b"})
        for _ in range(2000):
            handler.wfile.write(FILE)
        server.answers["/b"] = 410

    server.offer("/b", FILE)
    assert got(fetcher(), pin(FILE, server.offer("/a", flood))) == FILE


def test_a_file_without_a_pin_is_hashed_and_kept_but_a_web_page_is_no_file(fetcher, server, pin):
    assert fetcher().digest([server.offer("/a", FILE)]) == DIGEST
    assert got(fetcher(offline=True), pin(FILE, server.url + "/a")) == FILE
    with pytest.raises(FetchError, match="a web page"):
        fetcher().digest([server.offer("/login", b"<html>Please sign in")])


def test_proxy_variables_work_and_leave_loopback_alone(fetcher, server, proxy, pin):
    proxy.offer("http://files.invalid/a", FILE)
    assert got(fetcher(allowed=["upstream"]), pin(FILE, "http://files.invalid/a")) == FILE
    assert got(fetcher(), pin(b"near", server.offer("/b", b"near"))) == b"near"
    assert proxy.paths == ["http://files.invalid/a"]


def test_a_login_comes_from_the_url_or_netrc_and_goes_to_no_other_server(fetcher, serve, proxy, pin, tmp_path):
    server = serve()
    proxy.offer("http://files.invalid/a", FILE)
    url = server.offer("/a", redirect("http://files.invalid/a")).replace("://", "://me:p%40ss@")
    got(fetcher(allowed=["upstream"]), pin(FILE, url))
    (tmp_path / "home/.netrc").write_text("machine 127.0.0.1 login me password filed\n")
    got(fetcher(), pin(b"b", server.offer("/b", b"b")))

    logins = [base64.b64decode(headers["Authorization"].split()[1]) for _, headers in server.seen]
    assert logins == [b"me:p@ss", b"me:filed"]
    assert "Authorization" not in proxy.seen[0][1]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("where", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "the system's store"])
def test_a_company_certificate_is_trusted_only_once_the_machine_names_it(
    fetcher, serve, pin, tmp_path, monkeypatch, where
):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=company"
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    subprocess.run([*command.split(), *names, "-keyout", key, "-out", cert], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    source = pin(FILE, serve(tls=tls).offer("/a", FILE))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)

    assert "SSL_CERT_FILE" in failure(fetcher(), source)
    if where.isupper():
        monkeypatch.setenv(where, os.fspath(cert))
    else:
        monkeypatch.setattr("buildkit.fetch.http._SYSTEM_STORES", [os.fspath(cert)])
    assert got(fetcher(), source) == FILE

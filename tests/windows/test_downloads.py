"""-hf, against a mock of the hub."""

import signal
import ssl
import subprocess

import pytest
from support.fetching import NAME, blobs, cached, checkpoint_files, fetch
from support.mock_hub import REPOSITORY, MockHub, cut_after
from support.processes import only_error, read_until, started
from support.program import HANG_SECONDS
from support.serving import wait_for
from wine import windows_path

TOKENIZE = ("tokenize", "-hf", REPOSITORY, "-p", "hi")


@pytest.fixture
def hub(windows, small_model):
    mock = MockHub()
    mock.files = {NAME: small_model.read_bytes()}
    mock.cache = windows.folder / "hf/hub"
    mock.folder = mock.cache / f"models--{REPOSITORY.replace('/', '--')}"
    windows.environment |= {
        "HF_ENDPOINT": mock.url,
        "HF_HOME": windows_path(mock.cache.parent),
        "DS4P_HUB_PATIENCE": "0.2",
        "no_proxy": "*",
    }
    yield mock
    mock.close()


def ranges(hub):
    return [request.range for request in hub.downloads()]


@pytest.mark.parametrize("in_git", [False, True], ids=["sha256", "sha1"])
def test_a_dropped_connection_is_resumed_and_the_file_is_then_at_hand(windows, hub, in_git):
    hub.in_git, hub.faults = in_git, [cut_after(1000)]
    assert "trying again" in fetch(windows).stderr
    assert [request.range for request in hub.requests][-1] == "bytes=1000-"
    assert cached(hub) == hub.files
    hub.close()
    fetch(windows, env={"HF_HUB_OFFLINE": "1"})


def test_after_ctrl_c_a_waiting_program_resumes_the_download(windows, hub):
    hub.faults = [cut_after(5000, hangs=True)]
    with started(windows, *TOKENIZE) as first:
        wait_for(lambda: [blob.stat().st_size for blob in blobs(hub)] == [5000])
        with started(windows, *TOKENIZE) as second:
            read_until(second.stderr.fileno(), b"Waiting for another")
            first.send_signal(signal.SIGINT)
            assert (first.wait(HANG_SECONDS), second.wait(HANG_SECONDS)) == (130, 0)
    assert ranges(hub) == [None, "bytes=5000-"]
    assert cached(hub) == hub.files


def test_damaged_bytes_never_enter_the_cache(windows, hub):
    hub.faults = [lambda handler, status, body: handler.reply(status, b"x" + body[1:])]
    assert "arrived damaged" in only_error(fetch(windows, status=1))
    assert blobs(hub) == []


def write_certificate(path):
    """With its key, for the mock's address."""
    names = ("-subj", "/CN=mock", "-addext", "subjectAltName=IP:127.0.0.1")
    request = ("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names)
    subprocess.run([*request, "-keyout", path, "-out", path], capture_output=True, check=True)
    return path


def test_https_takes_only_a_certificate_that_is_trusted(windows, hub):
    """Wine's Schannel never consults the system's store, so the certificates are named."""
    ours, other = (write_certificate(windows.folder / f"{name}.pem") for name in ("证书", "other"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ours)
    hub.servers[0].socket = context.wrap_socket(hub.servers[0].socket, server_side=True)
    hub.in_git, hub.url = True, hub.url.replace("http:", "https:")
    windows.environment["HF_ENDPOINT"] = hub.url
    refused = fetch(windows, status=1, env={"SSL_CERT_FILE": windows_path(other)})
    assert "SSL_CERT_FILE names" in only_error(refused) and not hub.requests
    fetch(windows, env={"SSL_CERT_FILE": windows_path(ours)})
    assert cached(hub) == hub.files


def test_a_checkpoint_is_fetched_whole(windows, hub):
    hub.files = checkpoint_files()
    fetch(windows)
    assert "layers-0.safetensors" in cached(hub) and cached(hub).items() <= hub.files.items()


def test_a_plan_fetches_only_the_header_of_a_large_model(windows, hub):
    hub.files[NAME] += bytes(48 << 20)
    assert "24 of 24 experts" in windows("plan", "-hf", REPOSITORY, "--device", "cpu").stdout
    assert not blobs(hub)

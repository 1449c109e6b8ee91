"""Reading, fetching and decoding pictures."""

import asyncio
import base64

import pytest
from PIL import Image

from lorascope import errors
from lorascope.images import limits
from lorascope.images.data_url import read_data_url
from lorascope.images.decode import FORMATS, decode
from lorascope.images.download import Downloader, is_public
from tests.support.pictures import encoded
from tests.support.web import PICTURE


def download(url, allow_private=True):
    return asyncio.run(Downloader(allow_private).download(url))


@pytest.mark.parametrize(
    "spell",
    [base64.b64encode, base64.encodebytes, lambda b: base64.urlsafe_b64encode(b).rstrip(b"=")],
)
def test_spellings_of_base64(spell):
    content = bytes(range(256))
    assert read_data_url(f"data:image/png;base64,{spell(content).decode()}") == content


@pytest.mark.parametrize("file_format", FORMATS)
def test_formats(file_format):
    picture = decode(encoded(Image.new("RGB", (16, 8), (200, 40, 40)), file_format))
    assert (picture.mode, picture.size) == ("RGB", (16, 8))
    assert picture.getpixel((8, 4)) == pytest.approx((200, 40, 40), abs=4)


def test_a_picture_is_upright_on_white_and_keeps_its_greys():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(encoded(Image.new("RGB", (16, 8)), "JPEG", exif=exif)).size == (8, 16)
    assert decode(encoded(Image.new("RGBA", (1, 1)))).getpixel((0, 0)) == (255, 255, 255)
    assert decode(encoded(Image.new("I;16", (1, 1), 100 * 257))).getpixel((0, 0)) == (100,) * 3


def test_limits(monkeypatch, web):
    monkeypatch.setattr(limits, "MAX_PIXELS", 99)
    monkeypatch.setattr(limits, "MAX_BYTES", 99)
    with pytest.raises(errors.ImageTooLargeError, match="10x10 pixels, and the limit is 99"):
        decode(encoded(Image.new("RGB", (10, 10))))
    with pytest.raises(errors.ImageTooLargeError, match="the limit is 99 bytes"):
        download(f"{web.url}/picture")


def test_a_signed_url_is_requested_byte_for_byte_through_redirects(web):
    assert download(f"{web.url}/moved?key=x%3D%2f") == encoded(PICTURE)
    assert [path for path, _ in web.requests] == [
        "/moved?key=x%3D%2f",
        "/picture?signature=a%2Fb+c",
    ]
    assert web.requests[0][1]["user-agent"].startswith("lorascope/")


@pytest.mark.parametrize(
    ("path", "cause"), [("gone", "answered 404"), ("loop", "redirects"), ("stalls", "took more")]
)
def test_a_failed_download_gives_the_cause_and_hides_the_query(path, cause, web, monkeypatch):
    monkeypatch.setattr(limits, "DOWNLOAD_SECONDS", 0.2 if path == "stalls" else 20)
    with pytest.raises(errors.ImageDownloadError, match=cause) as caught:
        download(f"{web.url}/{path}?token=secret")
    assert "secret" not in str(caught.value)


def test_loopback_is_refused_by_default_before_any_request(web):
    with pytest.raises(errors.ImageUrlError, match="--allow-private-media"):
        download(f"{web.url}/picture", allow_private=False)
    assert not web.requests


def test_which_addresses_count_as_public():
    private = ["127.0.0.1", "10.0.0.1", "169.254.0.1", "100.64.0.1", "::1", "::ffff:10.0.0.1"]
    assert not any(map(is_public, private))
    assert is_public("93.184.216.34")


def test_a_compressed_download_is_inflated_only_up_to_the_limit(web, monkeypatch):
    assert download(f"{web.url}/compressed") == encoded(PICTURE)
    monkeypatch.setattr(limits, "MAX_BYTES", 999)
    with pytest.raises(errors.ImageTooLargeError, match="has 1000 bytes or more"):
        download(f"{web.url}/inflates")

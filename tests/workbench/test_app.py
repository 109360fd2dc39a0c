"""What the workbench serves, and to whom."""

import re
import subprocess
from io import BytesIO

import httpx
import numpy as np
import pytest
import tifffile
from fastapi.testclient import TestClient
from PIL import Image

from pyrapool.workbench.app import make_app

OWN = "http://127.0.0.1:8123"


@pytest.fixture
def connect(open_session):
    return lambda folder: TestClient(make_app(open_session(folder)), base_url=OWN)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": OWN, "sec-fetch-site": "same-origin"}, 200),
        ({"host": "pages.example:8123"}, 421),
        ({"origin": "http://pages.example"}, 403),
        ({"origin": "http://127.0.0.1:9999"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
    ],
)
def test_only_its_own_page_is_answered(connect, few, headers, status):
    client, edit = connect(few), {"changes": [{"name": "a.png", "before": [], "after": [["dent", None, ""]]}]}
    assert client.get("/api/thumbnail?name=a.png", headers=headers).status_code == status
    assert client.post("/api/labels", json=edit, headers=headers).status_code == status
    assert (few / "pyrapool-labels.csv").exists() == (status == 200)


def test_no_file_outside_the_folder_is_served(connect, few, write_parts, tmp_path):
    outside = write_parts(tmp_path, ["private.png"]) / "private.png"
    (few / "link.png").symlink_to(outside)
    (few / "pyrapool-labels.csv").write_text("path,label\n../private.png,dent\n")
    client = connect(few)
    (few / "b.png").unlink()
    (few / "b.png").symlink_to(outside)
    for name in ("../private.png", str(outside), "link.png", "b.png", "pyrapool-labels.csv"):
        for route in ("thumbnail", "facts", "region"):
            answer = client.get(f"/api/{route}", params={"name": name, "box": [0, 0, 9, 9], "side": 9})
            assert "not an image of this folder" in answer.json()["error"]
    assert client.get("/static/..%2Fapp.py").status_code == 404
    assert "link.png. No link to outside" in client.get("/api/status").json()["notices"][0]


def test_a_deep_image_is_shown_pixel_for_pixel(connect, tmp_path):
    pixels = np.full((1200, 2000), 3000, np.uint16)
    pixels[:, :1000], pixels[700, 1500:1504] = 200, [3001, 3002, 3003, 3004]
    tifffile.imwrite(tmp_path / "deep.tif", pixels)
    client = connect(tmp_path)

    def region(box, **query):
        answer = client.get("/api/region", params={"name": "deep.tif", "box": box, "side": 100} | query)
        return np.array(Image.open(BytesIO(answer.content)))[..., 0]

    assert client.get("/api/facts?name=deep.tif&x=1502&y=700").json() == {
        "width": 2000,
        "height": 1200,
        "values": [3003],
    }
    overview = region([0, 0, 2000, 1200])
    assert (overview.shape, overview[0, 0], overview[0, -1]) == ((60, 100), 12, 187)  # Of 12 bits.
    assert region([1499, 700, 1504, 701], contrast=True)[0].tolist() == pytest.approx(
        [0, 64, 128, 191, 255], abs=1
    )


def test_new_and_damaged_images_show_after_a_scan(connect, few):
    client = connect(few)
    (few / "cut.png").write_bytes((few / "a.png").read_bytes()[:200])
    client.post("/api/scan")
    assert client.get("/api/images").json()["names"] == ["a.png", "b.png", "c.png", "cut.png"]
    assert "cut.png: damaged or cut short" in client.get("/api/thumbnail?name=cut.png").json()["error"]


def test_the_command_listens_on_loopback_and_a_kill_loses_no_label(background, few, tiny):
    edit = {"changes": [{"name": "a.png", "before": [], "after": [["dent", None, ""]]}]}
    command = "pyrapool", "workbench", few, "--no-browser", "--set", f"backbone={tiny['backbone']}"
    with background(*command, stderr=subprocess.PIPE) as process:
        (address,) = re.findall(
            r"http://127\.0\.0\.1:\d+", process.stderr.readline() + process.stderr.readline()
        )
        httpx.post(f"{address}/api/labels", json=edit, timeout=60, trust_env=False).raise_for_status()
    assert (few / "pyrapool-labels.csv").read_text() == "path,label\na.png,dent\n"

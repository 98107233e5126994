"""The main paths of a board member and an engineer, in a real browser."""

import re
import signal
from types import SimpleNamespace

import pytest
from browser import browser_page
from processes import eventually, free_port, running
from studies import PLANTED_ID, PLANTED_NAME, command, copied, json_of, write

from cxr.files import read_csv
from cxr.intake.changes import correct_labels
from cxr.services.password import credentials

pytestmark = pytest.mark.long
PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def board(ward, tmp_path_factory):
    """Version 1 is the champion. Version 2 calls nobody ill, and waits for a decision."""
    study = copied(ward, tmp_path_factory.mktemp("board"))
    command(study.root, "cxr", "run", "-S", "threshold.method=fixed", "-S", "threshold.value=0.99999")
    mlflow_port, prefect_port = free_port(), free_port()
    with running(study.root, "cxr", "ui", "--mlflow-port", mlflow_port, "--prefect-port", prefect_port) as served:
        served.until("Stop with Ctrl-C")
        user, password = credentials(study).split(":")
        yield SimpleNamespace(
            study=study,
            comparison=re.search(rf"http://127.0.0.1:{mlflow_port}\S+", served.text)[0],
            mlflow=f"http://127.0.0.1:{mlflow_port}",
            prefect=f"http://127.0.0.1:{prefect_port}/v2",
            sign_in={"username": user, "password": password},
        )
        served.stop(signal.SIGINT)


def page_of(board, version):
    return next((board.study.outputs / "reviews").glob(f"version-{version}-*.html")).as_uri()


def test_a_review_opens_with_who_was_missed_and_what_happens_next(board):
    tested = read_csv(board.study.outputs / "predictions.csv").query("split == 'test' and label == '1'")
    with browser_page() as page:
        page.goto(page_of(board, 2))
        opening = page.inner_text("body").partition("The criteria")[0]
        assert f"{(tested['predicted'] == '0').sum()} of {len(tested)}" in opening
        assert all(words in opening for words in ("Fail", "Version 1 is the champion", "cxr reject 2"))
        assert page.locator(".next").bounding_box()["y"] < 900
        assert page.get_by_alt_text("radiograph").first.evaluate("image => image.naturalWidth") > 0

        page.set_viewport_size(PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert page.locator(".thresholds").bounding_box()["width"] < PHONE["width"]
        results = page.locator("#criteria ~ * .badge").all()
        assert results
        assert all(box["x"] + box["width"] <= PHONE["width"] for own in results[:4] if (box := own.bounding_box()))

        page.goto(page_of(board, 1))
        assert "by Review board, as an override" in page.inner_text("#standing")


def test_mlflow_opens_on_the_comparison_and_a_version_leads_to_its_review(board):
    with browser_page(http_credentials=board.sign_in) as page:
        page.goto(board.comparison)
        page.get_by_role("columnheader", name="val.auc").first.wait_for()
        page.get_by_role("link", name=re.compile(r"covid-cnn, \d+ images")).first.wait_for()

        page.goto(f"{board.mlflow}/#/experiments")
        page.get_by_role("link", name="cxr-pneumonia", exact=True).wait_for()
        assert "decision 0001" not in page.inner_text("body")

        page.goto(f"{board.mlflow}/#/models/cxr-pneumonia/versions/1")
        page.get_by_text("by Review board, as an override of the gate: A start").wait_for()
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Open the review").click()
        review = opened.value.frame_locator("iframe").locator("body")
        review.get_by_text("What the board can do").wait_for()
        assert PLANTED_ID not in review.inner_text()


def test_prefect_shows_the_verdict_and_its_form_says_what_became_of_a_decision(board):
    def decide(decision, outcome):
        page.goto(f"{board.prefect}/deployments")
        page.get_by_role("link", name="cxr-pneumonia", exact=True).first.click()
        page.wait_for_url("**/deployment/*")
        page.goto(page.url.partition("?")[0] + "/run")
        page.get_by_role("spinbutton", name="version").fill("2")
        page.get_by_role("button", name="Select decision").click()
        page.get_by_role("option", name=decision).click()
        page.get_by_role("textbox", name="by", exact=True).fill("Review board")
        page.get_by_role("textbox", name="reason", exact=True).fill("It finds nobody")
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url("**/deployment/*?tab=*")

        def has_ended():
            page.goto(f"{board.prefect}/runs")
            page.wait_for_timeout(3000)
            return page.get_by_text(outcome, exact=True).count()

        eventually(has_ended, 180)
        page.get_by_role("link", name=f"{decision} version 2").first.click()
        page.get_by_text("recorded.").first.wait_for()
        return page.inner_text("body")

    with browser_page() as page:
        page.goto(board.prefect)
        page.fill("input[type=password]", credentials(board.study))
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        page.goto(f"{board.prefect}/runs")
        page.get_by_role("link", name="cxr-pneumonia version 2: fail").click()
        page.get_by_text("NotPromoted").first.wait_for()

        refused = decide("approve", "Refused")
        assert ("Override on" in refused, "Traceback" in refused, "--override" in refused) == (True, False, False)
        assert len(json_of(board.study.root, "cxr", "history")) == 1
        assert "Decision 2 is recorded" in decide("reject", "Rejected")

        page.goto(page_of(board, 2))
        assert "Version 2 was rejected" in page.inner_text("#standing")


def test_a_review_is_marked_as_soon_as_its_labels_change(ward, tmp_path):
    study = copied(ward, tmp_path)
    (page,) = (study.outputs / "reviews").glob("*.html")
    table = write(tmp_path / "again.csv", "file,label", f"{PLANTED_NAME}_{PLANTED_ID}0.dcm,pneumonia")
    correct_labels(study, table, dry_run=True)
    assert "Outdated" not in page.read_text()
    correct_labels(study, table)
    assert re.search("Version 1 was approved[^<]*Outdated", page.read_text())

import numpy as np
import pytest
from laterals import draw_lateral
from PIL import Image
from studies import chest, draw, draw_classes, manifest_of, output, reopened, run_stages, write

from cxr.errors import CxrError
from cxr.files import file_digest, read_csv, read_json
from cxr.imaging import pixel_store
from cxr.imaging.pixel_store import PixelStore
from cxr.intake.changes import add_images, correct_labels
from cxr.stages.runner import run_stage


def audited(study, source, table=None):
    add_images(study, source, table)
    run_stages(study, "ingest", "validate")
    return read_json(study.outputs / "audit.json")


def test_every_file_is_used_or_excluded_with_its_reason(new_study, source, capsys):
    study = new_study("pneumonia", "data.max_unreadable=0.1")
    draw_classes(source, range(40))
    write(source / "NORMAL/<b>page.jpg", "<html>404</html>")
    write(source / "README.txt", "text")
    draw(source / "COVID/e.png", 50)
    draw(source / "PNEUMONIA/p0 again.png", 0)
    Image.fromarray(chest(2)).crop((4, 0, 156, 155)).resize((300, 310)).save(source / "NORMAL/near.jpg", quality=70)
    audit = audited(study, source)
    run_stages(study, "split")

    splits, excluded = output(study, "splits.csv"), output(study, "excluded.csv")["reason"]
    assert sorted([*splits.index, *excluded.index]) == sorted(
        path.relative_to(source).as_posix() for path in source.rglob("*.*")
    )
    assert {path: reason.split(":")[0] for path, reason in excluded.items()} == {
        "COVID/e.png": "the label 'COVID' fits no single class of the task",
        "NORMAL/<b>page.jpg": "unreadable",
        "NORMAL/p0.png": "conflicting labels",
        "PNEUMONIA/p0 again.png": "conflicting labels",
        "README.txt": "not an image in a supported format",
    }
    assert splits.loc["NORMAL/near.jpg", "group"] == splits.loc["NORMAL/p2.png", "group"]
    assert (audit["duplicate_sets"], audit["near_duplicate_pairs"]) == (2, 1)
    assert any("Patient ids are unknown" in warning for warning in audit["warnings"])
    page = (study.outputs / "audit.html").read_text()
    assert "&lt;b&gt;page.jpg" in page
    assert "<b>page" not in page
    assert "http" not in page.replace("http-equiv", "")
    assert "is at best 0% for a model" in capsys.readouterr().err

    run_stages(reopened(study, "split.seed=1", "split.balance=undersample"), "split")
    assert "affects new patients only" in capsys.readouterr().err
    kept, unused = output(study, "splits.csv"), output(study, "unused.csv")
    assert {**kept["split"], **unused["split"]} == splits["split"].to_dict()


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        (range(0, 40, 2), "there is no positive image"),
        (range(18), "at least 10 patients; found 9"),
        (range(30), "unreadable or missing: 1 of 31"),
    ],
)
def test_bad_data_stops_the_run_and_leaves_the_audit(new_study, source, numbers, message):
    study = new_study()
    draw_classes(source, numbers)
    if len(numbers) == 30:
        (source / "NORMAL/empty.png").touch()
    with pytest.raises(CxrError, match=message):
        audited(study, source)
    assert "not met" in (study.outputs / "audit.html").read_text()
    assert not (study.outputs / "cohort.csv").exists()


def test_a_missing_file_counts_until_it_arrives(new_study, source, tmp_path):
    study = new_study()
    draw_classes(source, range(24))
    table = write(tmp_path / "labels.csv", "file,label", *(f"p{number}.png,{number % 2}" for number in range(25)))
    with pytest.raises(CxrError, match="unreadable or missing: 1 of 25"):
        audited(study, source, table)
    # The same running table, with only the late file.
    assert audited(study, draw_classes(tmp_path / "late", [24]), table)["files"] == {"usable": 25}


def test_a_sound_copy_replaces_a_broken_file_and_a_blank_label_strikes_off_a_missing_one(new_study, source, tmp_path):
    study = new_study()
    (draw_classes(source, range(24)) / "NORMAL/p0.png").write_bytes(b"")
    table = write(tmp_path / "labels.csv", "file,label", *(f"p{number}.png,{number % 2}" for number in range(25)))
    add_images(study, source, table)
    correct_labels(study, write(tmp_path / "lost.csv", "file,label", "P24.png,"))
    mended = write(tmp_path / "mended.csv", "file,label", "p0.png,0")
    files = audited(study, draw_classes(tmp_path / "again", [0]), mended)["files"]
    assert files == {"usable": 24, "replaced": 1, "unmatched": 1}


@pytest.mark.parametrize("probe", ["border", "file", "metadata"])
def test_each_probe_finds_its_own_shortcut(new_study, source, tmp_path, probe):
    rows = []
    for number in range(80):
        planted, pixels = {probe: number % 2}, chest(number).copy()
        pixels[-8:, 60:100] //= 4 if planted.get("border") else 1
        source.mkdir(exist_ok=True)
        Image.fromarray(pixels).convert("RGB" if planted.get("file") else "L").save(source / f"{number}.bmp")
        rows.append(f"{number}.bmp,{number % 2},=p{number},{'South' if planted.get('metadata') else 'North'}")
    study = new_study()
    audit = audited(study, source, write(tmp_path / "labels.csv", "file,label,patient,site", *rows))
    assert {name for name, auc in audit["shortcuts"].items() if auc > 0.75} == {probe}
    assert len(audit["warnings"]) == 1
    # A patient's id stays text in a spreadsheet, and comes back unchanged.
    assert ",'=p7," in (study.outputs / "cohort.csv").read_text()
    assert "=p7" in set(read_csv(study.outputs / "cohort.csv")["patient"])


def test_a_lateral_that_its_table_calls_frontal_is_left_out_and_shown(new_study, source, tmp_path):
    Image.fromarray(draw_lateral(0)).save(draw_classes(source, range(24)) / "side.png")
    rows = [f"p{number}.png,{number % 2},PA" for number in range(24)]
    audit = audited(study := new_study(), source, write(tmp_path / "t.csv", "file,label,view", "side.png,0,PA", *rows))
    assert output(study, "excluded.csv")["reason"].to_dict() == {"side.png": "it looks like a lateral radiograph"}
    assert "Images left out because they look like lateral radiographs: 1." in audit["warnings"]
    assert "<figcaption>batch-0001/side.png" in (study.outputs / "audit.html").read_text()
    assert manifest_of(reopened(study, "data.views=[PA, lateral]")).loc["side.png", "status"] == "usable"


def test_only_new_or_damaged_pixels_are_decoded(source, tmp_path, monkeypatch):
    paths = [draw(source / f"{number}.png", number) for number in range(3)]
    digests, decoded, decode = [file_digest(path) for path in paths], [], pixel_store.decode
    monkeypatch.setattr(pixel_store, "decode", lambda path, _: decoded.append(path.stem) or decode(path))
    PixelStore(tmp_path / "cache").load(digests[:2], paths[:2])
    pixels, rows = PixelStore(tmp_path / "cache").load(digests, paths)
    expected = np.array(pixels[rows])
    assert decoded == ["0", "1", "2"]

    with next((tmp_path / "cache").rglob("pixels.u8")).open("r+b") as array:
        array.write(b"damage")
        array.truncate(2 * pixels[0].nbytes + 5)
    pixels, rows = PixelStore(tmp_path / "cache").load(digests, paths)
    assert decoded[3:] == ["0", "2"]
    assert (pixels[rows] == expected).all()


def test_a_stage_is_discarded_if_its_own_settings_changed_under_it(new_study, source):
    study = new_study()
    add_images(study, draw_classes(source, range(2)))
    reopened(study, "model_card.owner=Radiology")
    run_stage(study, "ingest")
    reopened(study, "data.views=[PA]")
    with pytest.raises(CxrError, match="changed while ingest ran"):
        run_stage(study, "ingest")


def test_the_audit_lists_every_copy_and_gives_no_figure_or_warning_without_cause(new_study, source, tmp_path):
    study = new_study("pneumonia")
    rows = [f"{draw(source / f'{n}.png', n % 40).name},{('normal', 'pneumonia')[n % 2]},p{n}" for n in range(44)]
    add_images(study, draw_classes(tmp_path / "elsewhere", range(50, 54)), None, "north")
    audit = audited(study, source, write(tmp_path / "labels.csv", "file,label,patient", *rows))

    assert sorted(output(study, "duplicates.csv").index) == sorted(f"{n}.png" for n in (0, 1, 2, 3, 40, 41, 42, 43))
    assert "metadata" not in audit["findings"]["pneumonia"]["shortcuts"]
    assert "nothing to look at" in (study.outputs / "audit.html").read_text()
    assert not any("both training and test" in warning for warning in audit["warnings"])
    assert any("External images without a patient id" in warning for warning in audit["warnings"])

import json
from dataclasses import asdict

import numpy as np
import pytest
import yaml

from footage import encode, pan, read_frames
from keyhop import KeyhopError
from keyhop.preset_config import PRESETS
from keyhop.training.supervised.recipe import SHIPPED, read_recipe
from keyhop.training.supervised.run import load_data
from keyhop.training.supervised.video_file import VideoFile
from labelled_sets import (
    COLOURS,
    coco,
    mot_rows,
    scene,
    write,
    write_det,
    write_mot,
    write_picture,
    write_vid,
    write_video,
)

SCENES = [scene("first", 1, 12, (192, 144), ("car",)), scene("second", 2, 3, (144, 192), ("car",))]


def clips_of(folder, data, architecture="mmnet", **stage):
    model = {"architecture": architecture, "backbone": "resnet18", "short_side": 96}
    settings = {"model": model, "stages": [{"data": data, "steps": 1, **stage}]}
    return load_data(read_recipe(write(folder / "a.yaml", yaml.dump(settings))))[1][0]


def vid_pictures(folder):
    return str(write_vid(folder, "VID/train/part", SCENES).parent)


def vid_snippets(folder):
    for each in SCENES:
        write_video(folder / f"snippets/part/{each.name}.mp4", each)
    return {"labels": str(write_vid(folder, "VID/train/part", SCENES, False).parent), "footage": "snippets"}


def mot_pictures(folder):
    return str(write_mot(folder / "MOT17", SCENES))


def mot_videos(folder):
    for each in SCENES:
        write_video(
            write(folder / f"clips/{each.name}.gt.txt", mot_rows(each)).with_name(f"{each.name}.mkv"), each
        )
    return "clips"


def coco_pictures(folder):
    for each in SCENES:
        for index, picture in enumerate(each.pictures()):
            write_picture(folder / f"images/{each.name}/{index:05d}.jpg", picture)
    return str(write(folder / "annotations/train.json", json.dumps(coco(SCENES, "youtube-vis"))))


def coco_videos(folder):
    for each in SCENES:
        write_video(folder / f"videos/{each.name}.nut", each)
    return str(write(folder / "train.json", json.dumps(coco(SCENES))))


@pytest.mark.parametrize(
    "layout", [vid_pictures, vid_snippets, mot_pictures, mot_videos, coco_pictures, coco_videos]
)
def test_boxes_lie_on_their_objects_in_every_layout(tmp_path, layout):
    clips = clips_of(tmp_path, layout(tmp_path), frames=4)
    assert len(clips) == 3 + 1
    for first in range(0, 8, 2):
        clip = clips.batch(range(first, first + 2))
        assert clip.images.shape in ((2, 4, 96, 128, 3), (2, 4, 160, 96, 3), (2, 4, 128, 96, 3))
        for images, boxes in zip(clip.images.numpy(), clip.boxes, strict=True):
            for image, [box] in zip(images, boxes, strict=True):
                rows, columns = np.nonzero(np.abs(image - np.array(COLOURS["car"])).sum(2) < 75)
                extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                assert extent == pytest.approx(box.tolist(), abs=1.9)


def test_motion_is_mirrored_with_the_picture(tmp_path):
    encode(tmp_path / "pan.mp4", pan(4, step=(4, 0), size=(128, 96)))
    write(tmp_path / "pan.gt.txt", "4,1,0,0,20,20\n")
    clips = clips_of(tmp_path, "pan.gt.txt", frames=4)
    seen = set()
    for clip in map(clips.batch, (range(number, number + 1) for number in range(6))):
        seen.add(mirrored := bool(clip.boxes[0][3][0, 0] > 0))
        assert clip.fields.shape == (1, 3, 2, 12, 16) and clip.residuals.shape == (1, 3, 1, 48, 64)
        assert clip.fields[0, :, 0].median() == pytest.approx(-2 if mirrored else 2, abs=0.3)
    assert seen == {False, True}


def test_tsfa_gets_the_motion_iou_of_videos_and_repeats_stills(tmp_path):
    from torchvision.ops import box_iou

    clip = clips_of(tmp_path, vid_pictures(tmp_path), "tsfa").batch(range(6))
    assert clip.motion_iou.tolist() == pytest.approx([box_iou(*boxes[:2]).item() for boxes in clip.boxes])
    assert clip.motion_iou.min() < 0.95
    stills = [scene(f"n0_{seed}", seed, classes=("dog",) if seed else ("car",)) for seed in range(5)]
    clips = clips_of(
        tmp_path, {"labels": str(write_det(tmp_path, "DET", stills)), "pictures_per_class": 2}, "tsfa"
    )
    clip = clips.batch(range(3))
    assert len(clips) == 3 and sorted(labels[0].item() for labels in clip.labels) == [0, 1, 1]
    assert (clip.images == clip.images[:, :1]).all() and clip.motion_iou.isnan().all()


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")])
def test_seeking_gives_the_frames_that_detect_numbers(tmp_path, name, codec):
    path = encode(tmp_path / name, pan(40, size=(64, 48)), codec, {"g": "8", "bf": "2"})
    expected, video = read_frames(path), VideoFile(path)
    for numbers in ([0], [39], [17, 15, 17], [8, 9], [31, 33]):
        for frame, number in zip(video.read(numbers), numbers, strict=True):
            assert np.array_equal(frame.rgb(), expected[number].rgb())


@pytest.mark.parametrize(
    ("layout", "spoil", "message"),
    [
        (
            mot_videos,
            lambda folder: write_video(folder / "clips/first.mkv", scene("", 1, 9, (192, 144))),
            r"first\.gt\.txt, line 10: .*first\.mkv has 9 frames",
        ),
        (
            mot_videos,
            lambda folder: write(folder / "clips/first.gt.txt", "1,1,5,5,9,9\n2,1,900,5,9,9"),
            r"first\.gt\.txt, line 2: .*outside the 192x144 picture",
        ),
        (mot_videos, lambda folder: (folder / "clips/second.mkv").unlink(), r"second\.gt\.txt: neither"),
        (
            mot_pictures,
            lambda folder: (folder / "MOT17/first/img1/000004.jpg").unlink(),
            r"000005\.jpg comes after 000003\.jpg",
        ),
        (
            vid_pictures,
            lambda folder: write_picture(folder / "Data/VID/train/part/first/000002.JPEG", pan(1)[0]),
            r"000002\.xml, line 3: .*192x144, but .*000002\.JPEG is 320x240",
        ),
        (
            coco_pictures,
            lambda folder: write(folder / "images/first/00003.jpg", "no picture"),
            r"00003\.jpg is labelled, but cannot be read",
        ),
    ],
)
def test_labels_that_do_not_match_their_footage_are_named(tmp_path, layout, spoil, message):
    data = layout(tmp_path)
    spoil(tmp_path)
    with pytest.raises(KeyhopError, match=message):
        clips_of(tmp_path, data)


@pytest.mark.parametrize("name", PRESETS)
def test_the_shipped_recipes_train_the_presets_on_the_papers_schedule(name):
    recipe = read_recipe(SHIPPED[name])
    assert asdict(recipe.preset([])) == asdict(PRESETS[name]) and len(recipe.stages) == 2
    stage = recipe.stages[0]
    assert stage.rate_at(79_999) == pytest.approx(10 * stage.rate_at(80_000)) and stage.steps == 120_000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps: 9", "step: 9", r"line 4: stages\.0\.step: .* The settings are: data, steps"),
        ("steps: 9", "steps: 9\n  epochs: 1", "line 3: stages.0: give either steps or epochs"),
        ("steps: 9", "steps: 9\n  learning_rate: .nan", "line 5: stages.0.learning_rate"),
        ("steps: 9", "steps: 9\n  frames: 4", "1 frame or 3"),
        ("backbone", "backbon", "line 1: model.backbon: .* The settings are: architecture, backbone"),
        ("tsfa", "yolo", "line 1: model.architecture: .*'mmnet' or 'tsfa'"),
        (", backbone: resnet18", "", "model.backbone is not set"),
    ],
)
def test_a_wrong_config_is_named_with_its_cause(tmp_path, old, new, message):
    text = "model: {architecture: tsfa, backbone: resnet18}\nstages:\n- data: here\n  steps: 9\n"
    with pytest.raises(KeyhopError, match=rf"a\.yaml.*{message}"):
        read_recipe(write(tmp_path / "a.yaml", text.replace(old, new)))


def test_a_config_keeps_names_as_they_are_typed(tmp_path):
    text = (
        "model: {architecture: tsfa, backbone: resnet18, labels: [no, 007, 1.50], frozen_norm: no}\n"
        "stages: [{data: {labels: 2024, rename: {01: on}}, steps: 1_000, epochs: null}]\n"
    )
    recipe = read_recipe(write(tmp_path / "a.yaml", text))
    config, (stage,) = recipe.preset([]), recipe.stages
    assert (config.labels, config.frozen_norm, stage.steps) == (["no", "007", "1.50"], False, 1000)
    assert (stage.data[0].labels, stage.data[0].rename) == (tmp_path / "2024", {"01": "on"})

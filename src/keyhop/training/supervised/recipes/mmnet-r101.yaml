# Wang, Lu and Deng, "Fast Object Detection in Compressed Video", section 4.2.
# Paths start from the ILSVRC2015 folder. Lines marked "ours" are settings that the paper does not give.
model:
  architecture: mmnet
  backbone: resnet101
  short_side: 600
  labels: [airplane, antelope, bear, bicycle, bird, bus, car, cattle, dog, domestic_cat, elephant, fox,
    giant_panda, hamster, horse, lion, lizard, monkey, motorcycle, rabbit, red_panda, sheep, snake, squirrel,
    tiger, train, turtle, watercraft, whale, zebra]

stages:
  # R-FCN alone, on a mixture of DET and VID.
  - data:
      - labels: Annotations/DET/train
        pictures_per_class: 2000  # ours
      - labels: Annotations/VID/train
        frames_per_video: 15  # ours
    frames: 1
    batch: 4
    steps: 120000
    learning_rate: 2.5e-4
    drop_steps: [80000]

  # With the motion-aided memory, for one epoch of VID.
  - data:
      - labels: Annotations/VID/train
        # For the codec's own vectors, as in the paper, add: footage: Data/VID/snippets/train
    frames: 10
    batch: 4
    epochs: 1
    learning_rate: 2.5e-5  # ours: where the first stage ends

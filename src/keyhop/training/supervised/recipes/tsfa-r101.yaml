# He, Li, Zhao and Huang, "Temporal-adaptive sparse feature aggregation for video object detection",
# section 4.2.
# Paths start from the ILSVRC2015 folder. Lines marked "ours" are settings that the paper does not give.
model:
  architecture: tsfa
  backbone: resnet101
  reach: 1  # Three frames. The paper's seven-frame model has a reach of 3.
  labels: [airplane, antelope, bear, bicycle, bird, bus, car, cattle, dog, domestic_cat, elephant, fox,
    giant_panda, hamster, horse, lion, lizard, monkey, motorcycle, rabbit, red_panda, sheep, snake, squirrel,
    tiger, train, turtle, watercraft, whale, zebra]

stages:
  # The whole model on DET, where each picture is its own support frames.
  - data:
      - labels: Annotations/DET/train
        pictures_per_class: 2000  # ours
    batch: 4
    steps: 120000  # ours: the paper gives one schedule, and both stages take it
    learning_rate: 1.0e-4
    drop_steps: [80000]

  # On VID, with support frames from up to nine frames away.
  - data:
      - labels: Annotations/VID/train
        frames_per_video: 15  # ours
    batch: 4
    steps: 120000
    learning_rate: 1.0e-4
    drop_steps: [80000]

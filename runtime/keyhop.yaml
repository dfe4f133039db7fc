# keyhop serve runtime/keyhop.yaml
#
# Only a camera's url is required, and docs/config.md lists every setting. Paths are relative to this
# file. ${NAME} is taken from the environment. Saving this file reloads its cameras and sinks.

cameras:
  gate:
    url: rtsp://127.0.0.1:8554/gate  # Or http(s)://, or a video file.
    #username: viewer
    #password: ${GATE_PASSWORD}      # Any characters. If you write it here, put it in single quotes.
    mode: fast                       # Or accurate, or frame. Those run the detector on every frame.
    classes: [person, car, truck]    # By default, all.
    threshold: 0.6
    max_gap: 10                      # Seconds without a detector run before the camera is degraded.
    # Points are fractions of the picture's width and height, from its top left corner.
    # The web page shows them under the pointer when you click on a camera.
    zones:
      driveway: [[0.05, 0.55], [0.6, 0.5], [0.75, 1], [0.05, 1]]
    lines:
      threshold: [[0.8, 0.4], [0.9, 1]]

#model:
#  bundle: /opt/keyhop/bundle        # From keyhop export. Without one, DETR is downloaded and exported.
#  deadline: 0.45                    # Seconds that a frame may wait for the detector.

http:
  port: 8420
  #host: 0.0.0.0                     # Anything but loopback needs a token.
  #token: ${KEYHOP_TOKEN}

#sinks:
#  jsonl:
#    folder: /var/log/keyhop
#  mqtt:
#    host: 127.0.0.1
#    username: keyhop
#    password: ${MQTT_PASSWORD}
#  webhooks:
#    alerts:
#      url: https://alerts.example.com/keyhop
#      headers:
#        Authorization: Bearer ${ALERTS_TOKEN}

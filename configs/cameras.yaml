# Cameras that the service connects to:
#   DOOR_PASSWORD=... vlmstream serve --config configs/cameras.yaml

streams:
  door:
    source: rtsp://door.example:554/stream1
    username: viewer
    password: ${DOOR_PASSWORD}  # the password may contain any punctuation
    queries:
      - id: person
        kind: yes_no
        prompt: Is there a person in this image?
        max_fps: 2
        crop: {x_min: 0.5, y_min: 0, x_max: 1, y_max: 1}  # the right half
  garden:
    source: http://garden.example/snapshot.jpg  # this returns a single image, so the service polls it
    mask: [[[0, 0], [0.2, 0], [0.2, 0.4], [0, 0.4]]]  # the neighbour's window is painted grey in everything
    # remember: true  # keeps a small picture of each new moment, for search
    change_gate: true  # while nothing changes, the last answer is repeated
    queries:
      - kind: caption
        max_fps: 0.1
  desk:
    source: camera:0  # this machine's first camera; or camera:NAME, or on Linux /dev/video0
    rotate: 180  # degrees clockwise, for a camera that is mounted turned
    queries:
      - kind: caption

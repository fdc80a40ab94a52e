# Streams that exist from the start:  vlmstream serve --config configs/streams.yaml
# Send images to ws://127.0.0.1:8000/v1/streams/door/ws, and read the answers there
# or from GET /v1/streams/door.

streams:
  door:
    queries:
      - id: person
        kind: yes_no
        prompt: Is there a person in this image?
        max_fps: 5
      - id: scene
        kind: caption
        max_fps: 0.2  # once in five seconds
  shelf:
    queries:
      - id: bottles
        kind: ask
        prompt: How many bottles are there?
        max_tokens: 16

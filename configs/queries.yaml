# A list of queries:  vlmstream watch clip.mp4 --queries configs/queries.yaml

- id: person
  kind: yes_no
  prompt: Is there a person in this image?
  alert: {for_s: 1}  # an alert starts once the answer has been yes for a second

- id: scene
  kind: caption
  max_tokens: 48
  max_fps: 0.1  # once in ten seconds of video

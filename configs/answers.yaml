# Queries whose answers a program can read: a choice, JSON, boxes and a point.
#   vlmstream watch clip.mp4 --queries configs/answers.yaml --fps 0.2 --out answers.mp4

- id: floor
  kind: choice
  prompt: What is the floor made of? Answer briefly.
  choices: [wood, tile, carpet]

- id: scene
  kind: json
  prompt: What colour is the wall, and what is the floor made of? Answer in JSON.
  schema:
    type: object
    properties:
      wall: {enum: [white, grey, red, blue]}
      floor: {type: string, maxLength: 20}
    required: [wall, floor]
    additionalProperties: false  # without this, a small model keeps adding keys

- id: people
  kind: detect
  prompt: person

- id: table
  kind: point
  prompt: table
  max_objects: 1
  crop: {x_min: 0.4}  # the point's coordinates are still fractions of the whole frame

- id: action
  kind: ask
  prompt: What happens in these pictures?
  frames: 2
  span_s: 5

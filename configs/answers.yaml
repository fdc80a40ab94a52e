# Answers for programs:  vlmstream watch clip.mp4 --queries configs/answers.yaml --fps 0.2 --out answers.mp4

- id: floor
  kind: choice
  prompt: What is the floor made of? Answer briefly.
  choices: [wood, tile, carpet]

- id: scene
  kind: json
  prompt: Is there a person in this image, and what is the floor made of? Answer in JSON.
  schema:
    type: object
    properties:
      person: {type: boolean}
      floor: {type: string, maxLength: 20}
    required: [person, floor]
    additionalProperties: false  # or a small model goes on adding keys

- id: people
  kind: detect
  prompt: person

- id: table
  kind: point
  prompt: table
  max_objects: 1
  crop: {x_min: 0.4}  # the point still counts in the whole frame

- id: action
  kind: ask
  prompt: What is the person doing?
  frames: 2
  span_s: 5
